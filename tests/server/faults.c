// Makes an allocation or a write of visd-blobs fail when a test says so, through a few words in the
// file $FAULTS_FILE, which both have mapped. Without that variable it does nothing.
//
// The linker sends visd's own allocations here, and so jansson's. SQLite has ways to replace its
// allocator and its system calls. Other libraries keep theirs.
#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum fault_kind { FAULT_NONE, FAULT_MEMORY, FAULT_STORE_MEMORY, FAULT_STORE_WRITE, FAULT_KINDS };

// As in test_faults.py.
static struct plan {
    atomic_int kind;
    atomic_int spared; // how many of that kind succeed first
    atomic_int lasts;  // whether all later ones fail too
    atomic_int seen[FAULT_KINDS];
} * plan;

// With FAULTS_TRACE, a sanitized build says where.
void __sanitizer_print_stack_trace(void) __attribute__((weak)); // NOLINT

static bool fails(enum fault_kind kind) {
    if (!plan)
        return false;
    int place = plan->seen[kind]++;
    if (plan->kind != (int)kind || place < plan->spared || (place > plan->spared && !plan->lasts))
        return false;
    if (getenv("FAULTS_TRACE") && __sanitizer_print_stack_trace)
        __sanitizer_print_stack_trace();
    errno = kind == FAULT_STORE_WRITE ? ENOSPC : ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails(FAULT_MEMORY) ? failure : __real_##name(__VA_ARGS__);                         \
    }

WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), old, count, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(int, vasprintf, -1, (char **text, const char *format, va_list values), text, format, values)
WRAP(void *, tsearch, NULL, (void *key, void **root, void *compare), key, root, compare)
WRAP(void *, av_malloc, NULL, (size_t size), size)
WRAP(void *, av_murmur3_alloc, NULL, (void))
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

static sqlite3_mem_methods store_memory;

static void *store_malloc(int size) {
    return fails(FAULT_STORE_MEMORY) ? NULL : store_memory.xMalloc(size);
}

static void *store_realloc(void *old, int size) {
    return fails(FAULT_STORE_MEMORY) ? NULL : store_memory.xRealloc(old, size);
}

static ssize_t store_write(int file, const void *bytes, size_t size, off_t offset) {
    return fails(FAULT_STORE_WRITE) ? -1 : pwrite(file, bytes, size, offset);
}

static bool reach_into_sqlite(void) {
    if (sqlite3_config(SQLITE_CONFIG_GETMALLOC, &store_memory) != SQLITE_OK)
        return false;
    sqlite3_mem_methods fallible = store_memory;
    fallible.xMalloc = store_malloc;
    fallible.xRealloc = store_realloc;
    sqlite3_vfs *files = sqlite3_config(SQLITE_CONFIG_MALLOC, &fallible) == SQLITE_OK
                             ? sqlite3_vfs_find(NULL)
                             : NULL;
    return files &&
           files->xSetSystemCall(files, "pwrite64", (sqlite3_syscall_ptr)store_write) == SQLITE_OK;
}

__attribute__((constructor)) static void read_plan(void) {
    const char *path = getenv("FAULTS_FILE");
    if (!path)
        return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED || !reach_into_sqlite()) {
        perror(path);
        abort();
    }
    close(file);
    plan = mapped;
}
