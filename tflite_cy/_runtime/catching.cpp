#include "catching.h"

#include <cstdio>
#include <cstring>
#include <exception>
#include <string>
#ifdef __GLIBCXX__
#include <cxxabi.h>
#endif

static int report(tfcy_log *log, const char *what) {
    std::snprintf(log->text, sizeof log->text, "it threw a C++ exception: %s", what);
    log->length = std::strlen(log->text);
    return TFCY_THROWN;
}

int tfcy_catching(int (*task)(void *), void *argument, tfcy_log *log) {
    try {
        return task(argument);
    } catch (const std::exception &error) {
        return report(log, error.what());
    } catch (const std::string &text) {
        return report(log, text.c_str());
    } catch (const char *text) {
        return report(log, text ? text : "");
#ifdef __GLIBCXX__
    } catch (abi::__forced_unwind &) {
        throw;  // Python is ending a daemon thread.
#endif
    } catch (...) {
        return report(log, "one of an unknown type");
    }
}
