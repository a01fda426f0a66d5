// cuBLASLt: D = epilogue(alpha * op(A) * B + beta * C), of column-major matrices.
#include <cublasLt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/engine/cuda/emulator.h"

struct layout {
    cudaDataType type;
    size_t rows, columns, stride;
};

struct operation {
    int32_t transpose_a;
    uint32_t epilogue;
    const void *bias;
};

// It travels from the preference through the algorithm, which may count on all of it.
struct promise {
    uint32_t alignments[4];
    uint64_t workspace_bytes;
};

struct matmul {
    struct operation operation;
    struct layout a, b, c, d;
    const void *in_a, *in_b, *in_c;
    void *out;
    float alpha, beta;
};

static void *copy_of(const void *value, size_t size) {
    return memcpy(malloc(size), value, size);
}

static cublasStatus_t destroy(void *object) {
    REQUIRE(object);
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size) {
    REQUIRE(size == field_size);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status ? "an error" : "success";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    *lightHandle = malloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    return destroy(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    REQUIRE((uint64_t)ld >= rows);
    *matLayout = copy_of(&(struct layout){type, rows, cols, ld}, sizeof(struct layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    REQUIRE(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F);
    struct operation operation = {CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT, NULL};
    *matmulDesc = copy_of(&operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    struct operation *operation = (struct operation *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA)
        return set(&operation->transpose_a, sizeof(int32_t), buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return set(&operation->epilogue, sizeof(uint32_t), buf, sizeInBytes);
    REQUIRE(attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    return set(&operation->bias, sizeof(void *), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    *pref = copy_of(&(struct promise){{256, 256, 256, 256}, 0}, sizeof(struct promise));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    struct promise *promise = (struct promise *)pref;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&promise->workspace_bytes, sizeof(uint64_t), buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(&(uint32_t){0}, sizeof(uint32_t), buf, sizeInBytes);
    unsigned matrix = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    REQUIRE(matrix < 4);
    return set(&promise->alignments[matrix], sizeof(uint32_t), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    cudaDataType in = ((struct layout *)Adesc)->type, out = ((struct layout *)Ddesc)->type;
    REQUIRE(lightHandle && requestedAlgoCount > 0);
    REQUIRE(((struct layout *)Bdesc)->type == in && ((struct layout *)Cdesc)->type == out);
    REQUIRE(out == in || out == CUDA_R_32F);
    if (emulator_setting("EMULATED_UNFUSED", 0) &&
        ((struct operation *)operationDesc)->epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    memcpy(&heuristicResultsArray[0].algo, preference, sizeof(struct promise));
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

// Each of the `count` vectors, which are columns or else rows, in a row of its own.
static float *unpack(struct layout layout, const void *values, bool columns) {
    size_t count = columns ? layout.columns : layout.rows;
    size_t length = columns ? layout.rows : layout.columns;
    float *vectors = malloc(count * length * sizeof(float));
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < length; k++)
            vectors[i * length + k] = emulator_read(
                layout.type, values, columns ? i * layout.stride + k : k * layout.stride + i);
    return vectors;
}

static void multiply(const void *data) {
    const struct matmul *job = data;
    struct operation operation = job->operation;
    float *a = unpack(job->a, job->in_a, operation.transpose_a == CUBLAS_OP_T);
    float *b = unpack(job->b, job->in_b, true);
    for (size_t column = 0, depth = job->b.rows; column < job->d.columns; column++) {
        for (size_t row = 0; row < job->d.rows; row++) {
            float sum = job->alpha * emulator_dot(a + row * depth, b + column * depth, depth);
            if (job->beta != 0)
                sum +=
                    job->beta * emulator_read(job->c.type, job->in_c, column * job->c.stride + row);
            if (operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
                sum += emulator_read(job->d.type, operation.bias, row);
            if (operation.epilogue & CUBLASLT_EPILOGUE_RELU && sum < 0)
                sum = 0;
            emulator_write(job->d.type, job->out, column * job->d.stride + row, sum);
        }
    }
    free(b);
    free(a);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    struct matmul job = {.operation = *(struct operation *)computeDesc,
                         .a = *(struct layout *)Adesc,
                         .b = *(struct layout *)Bdesc,
                         .c = *(struct layout *)Cdesc,
                         .d = *(struct layout *)Ddesc,
                         .in_a = A,
                         .in_b = B,
                         .in_c = C,
                         .out = D,
                         .alpha = *(const float *)alpha,
                         .beta = *(const float *)beta};
    if (emulator_setting("EMULATED_OVERFLOW", 0))
        job.alpha = INFINITY;
    bool transposed = job.operation.transpose_a == CUBLAS_OP_T;
    REQUIRE((transposed ? job.a.columns : job.a.rows) == job.d.rows);
    REQUIRE((transposed ? job.a.rows : job.a.columns) == job.b.rows);
    REQUIRE(job.b.columns == job.d.columns && lightHandle && D != A && D != B);
    REQUIRE(job.c.rows == job.d.rows && job.c.columns == job.d.columns);

    struct promise promise;
    memcpy(&promise, algo, sizeof promise);
    const void *matrices[] = {A, B, C, D};
    for (int i = 0; i < 4; i++)
        REQUIRE(matrices[i] && (uintptr_t)matrices[i] % promise.alignments[i] == 0);
    REQUIRE((uintptr_t)workspace % 256 == 0 && workspaceSizeInBytes >= promise.workspace_bytes);
    emulator_queue(stream, multiply, &job, sizeof job);
    return CUBLAS_STATUS_SUCCESS;
}
