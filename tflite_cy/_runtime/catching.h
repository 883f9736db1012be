#ifndef TFCY_CATCHING_H
#define TFCY_CATCHING_H

#ifdef __cplusplus
extern "C" {
#endif

#include "../_library/loader.h"

enum { TFCY_THROWN = 101 };

/* Give the task's status. If it throws, give TFCY_THROWN and put the reason in `log`. */
int tfcy_catching(int (*task)(void *), void *argument, tfcy_log *log);

#ifdef __cplusplus
}
#endif
#endif
