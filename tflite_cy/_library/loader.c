#include "loader.h"

#include <stdio.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

void tfcy_log_report(void *user_data, const char *format, va_list arguments) {
    tfcy_log *log = user_data;
    size_t start = log->length;
    if (start + 2 >= sizeof log->text) return;
    size_t room = sizeof log->text - start - 1;
    int wanted = vsnprintf(log->text + start, room, format, arguments);
    if (wanted <= 0) return;
    size_t end = start + ((size_t)wanted < room ? (size_t)wanted : room - 1);
    log->text[end] = '\n';
    log->length = end + 1;
}

static void report(tfcy_log *log, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tfcy_log_report(log, format, arguments);
    va_end(arguments);
}

#ifdef _WIN32

void *tfcy_open(const char *path, tfcy_log *log) {
    wchar_t wide[4096];
    HMODULE library = NULL;
    if (MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 4096)) {
        /* These flags leave the current directory out of the search. */
        DWORD flags = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
        if (wcspbrk(wide, L"\\/")) flags |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
        library = LoadLibraryExW(wide, NULL, flags);
    }
    if (!library) report(log, "%s: Windows error %lu", path, GetLastError());
    return library;
}

void *tfcy_symbol(void *library, const char *name) {
    return (void *)GetProcAddress((HMODULE)library, name);
}

#else

void *tfcy_open(const char *path, tfcy_log *log) {
#ifdef __linux__
    /* The default runtime has a relative RPATH, so the loader would look under the current
       directory for any dependency that is not loaded yet. */
    static const char *const dependencies[] = {
        "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1"};
    for (size_t i = 0; i < sizeof dependencies / sizeof *dependencies; i++)
        dlopen(dependencies[i], RTLD_NOW | RTLD_LOCAL);
#endif
    /* Local, because the default runtime exports its own mmap and operator new. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) report(log, "%s", dlerror());
    return library;
}

void *tfcy_symbol(void *library, const char *name) { return dlsym(library, name); }

#endif

int tfcy_avx_usable_or_moot(void) {
#if defined(_M_X64)
    return IsProcessorFeaturePresent(39 /* PF_AVX_INSTRUCTIONS_AVAILABLE */) != 0;
#elif defined(__x86_64__)
    return __builtin_cpu_supports("avx") != 0;
#else
    return 1;
#endif
}
