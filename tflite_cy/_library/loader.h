/* Opening shared libraries, and collecting what the TFLite runtime reports. */
#ifndef TFCY_LOADER_H
#define TFCY_LOADER_H

#include <stdarg.h>
#include <stddef.h>

typedef struct {
    size_t length;
    char text[4096];
} tfcy_log;

/* An error reporter whose user data is a tfcy_log. It runs without the GIL. */
void tfcy_log_report(void *log, const char *format, va_list arguments);

/* `path` is in the file system's encoding. On failure, gives NULL and fills `log`. */
void *tfcy_open(const char *path, tfcy_log *log);
void *tfcy_symbol(void *library, const char *name);

/* Whether `library` can open `name` with no chance of getting it from under the current directory:
   it is loaded already, or each folder that would be searched is absolute. */
int tfcy_opens_safely(void *library, const char *name);

#endif
