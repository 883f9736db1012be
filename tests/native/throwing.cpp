// Lets the test plugin fail as a C++ one does.
#include <stdexcept>
#include <string>

extern "C" void throw_exception(const char *step) {
    if (step == std::string("claim"))
        throw 42;
    throw std::runtime_error(std::string("the test device gave up in ") + step);
}
