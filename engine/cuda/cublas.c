// Linear layers by cuBLASLt, which is column-major. A map of ours is there a matrix with a column
// for each position, and a kernel of [out][in] is one of in x out. So
//     D (out x positions) = transposed(kernel) * x + C,
// which puts the channels in D's rows, where the bias needs them. The residual is C.
//
// Nothing is cached: these calls are made only until a CUDA graph has captured them.
#include "base/macros.h"
#include "engine/cuda/conv.h"

struct matmul {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t kernel, x, y;
    cublasLtMatmulPreference_t preference;
};

static cudaDataType type_of(enum format format) {
    return format == FORMAT_F16 ? CUDA_R_16F : format == FORMAT_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

// CUBLAS_COMPUTE_32F never rounds fp32 inputs to TF32. The bias has D's type, by default.
static bool describe(struct matmul *matmul, const struct conv *conv, struct status *status) {
    int32_t transposed = CUBLAS_OP_T;
    uint32_t epilogue = conv->bias
                            ? (conv->relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                            : (conv->relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT);
    int in = conv->from.channels, out = conv->to.channels;
    uint64_t positions = conv->to.batch * shape_positions(conv->to);
    cudaDataType type = type_of(conv->format);
    return CUBLAS(status, cublasLtMatmulDescCreate, &matmul->operation, CUBLAS_COMPUTE_32F,
                  CUDA_R_32F) &&
           CUBLAS(status, cublasLtMatmulDescSetAttribute, matmul->operation,
                  CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed) &&
           CUBLAS(status, cublasLtMatmulDescSetAttribute, matmul->operation,
                  CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue) &&
           CUBLAS(status, cublasLtMatmulDescSetAttribute, matmul->operation,
                  CUBLASLT_MATMUL_DESC_BIAS_POINTER, &conv->bias, sizeof conv->bias) &&
           CUBLAS(status, cublasLtMatrixLayoutCreate, &matmul->kernel, type, in, out, in) &&
           CUBLAS(status, cublasLtMatrixLayoutCreate, &matmul->x, type, in, positions, in) &&
           CUBLAS(status, cublasLtMatrixLayoutCreate, &matmul->y, type_of(conv->to_format), out,
                  positions, out);
}

// The largest power of two, up to what every address has, that divides a column's bytes.
static uint32_t alignment_of(int channels, enum format format) {
    uint32_t bytes = (channels * format_bytes(format)) | GPU_ALIGNMENT;
    return bytes & -bytes;
}

// Left alone, the heuristic takes every operand to lie on 256 bytes, and may add up the parts of a
// split sum in half precision.
static bool prefer(struct matmul *matmul, const struct conv *conv, struct status *status) {
    uint32_t in = alignment_of(conv->from.channels, conv->format);
    uint32_t out = alignment_of(conv->to.channels, conv->to_format);
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, in},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, in},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out},
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
    };
    uint64_t workspace_bytes = GPU_WORKSPACE_BYTES;
    bool ok =
        CUBLAS(status, cublasLtMatmulPreferenceCreate, &matmul->preference) &&
        CUBLAS(status, cublasLtMatmulPreferenceSetAttribute, matmul->preference,
               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    for (size_t i = 0; ok && i < COUNT_OF(settings); i++)
        ok = CUBLAS(status, cublasLtMatmulPreferenceSetAttribute, matmul->preference,
                    settings[i].name, &settings[i].value, sizeof settings[i].value);
    return ok;
}

static enum conv_outcome multiply(const struct gpu *gpu, const struct matmul *matmul,
                                  const struct conv *conv, struct status *status) {
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t result =
        cublasLtMatmulAlgoGetHeuristic(gpu->cublas, matmul->operation, matmul->kernel, matmul->x,
                                       matmul->y, matmul->y, matmul->preference, 1, &best, &found);
    if (result != CUBLAS_STATUS_NOT_SUPPORTED &&
        !gpu_check_cublas(result, "cublasLtMatmulAlgoGetHeuristic", status))
        return CONV_FAILED;
    if (result != CUBLAS_STATUS_SUCCESS || found == 0 || best.state != CUBLAS_STATUS_SUCCESS)
        return CONV_DECLINED;

    float alpha = 1, beta = conv->residual ? 1 : 0; // at 0, C is not read
    result = cublasLtMatmul(gpu->cublas, matmul->operation, &alpha, conv->kernel, matmul->kernel,
                            conv->x, matmul->x, &beta, conv->residual ? conv->residual : conv->y,
                            matmul->y, conv->y, matmul->y, &best.algo, gpu->workspace.bytes,
                            GPU_WORKSPACE_BYTES, gpu->stream);
    if (result == CUBLAS_STATUS_NOT_SUPPORTED)
        return CONV_DECLINED;
    return gpu_check_cublas(result, "cublasLtMatmul", status) ? CONV_QUEUED : CONV_FAILED;
}

enum conv_outcome conv_by_cublas(struct holding *holding, const struct conv *conv,
                                 struct status *status) {
    struct matmul matmul = {0};
    enum conv_outcome outcome = describe(&matmul, conv, status) && prefer(&matmul, conv, status)
                                    ? multiply(holding->gpu, &matmul, conv, status)
                                    : CONV_FAILED;
    if (matmul.preference)
        cublasLtMatmulPreferenceDestroy(matmul.preference);
    cublasLtMatrixLayout_t layouts[] = {matmul.y, matmul.x, matmul.kernel};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i])
            cublasLtMatrixLayoutDestroy(layouts[i]);
    if (matmul.operation)
        cublasLtMatmulDescDestroy(matmul.operation);
    return outcome;
}
