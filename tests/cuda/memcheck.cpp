// Signs one message with a host build, under valgrind, with the secrets marked as undefined.
// Memcheck then reports every branch and every address that depends on one.
//
// memcheck BUILD WORK_BYTES OUTPUT_BYTES KEY REQUEST PRIMES SEED KERNEL...
// The four inputs are in hexadecimal, after a ? if they are secret.
#include <dlfcn.h>
#include <valgrind/memcheck.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static void *input(const char *text) {
    bool secret = *text == '?';
    size_t size = strlen(text += secret) / 2;
    auto *bytes = (unsigned char *)malloc(size);
    for (size_t i = 0; i < size; i++) {
        char pair[] = {text[2 * i], text[2 * i + 1], 0};
        bytes[i] = strtoul(pair, nullptr, 16);
    }
    if (secret) VALGRIND_MAKE_MEM_UNDEFINED(bytes, size);
    return bytes;
}

int main(int count, char **given) {
    void *build = dlopen(given[1], RTLD_NOW);
    auto run_grid =
        (void (*)(void *, unsigned, unsigned, unsigned, void **))dlsym(build, "run_grid");
    size_t size = atol(given[3]);
    auto *output = (unsigned char *)malloc(size);
    void *arguments[] = {input(given[4]), input(given[5]),        input(given[6]),
                         input(given[7]), malloc(atol(given[2])), output};
    for (int i = 8; i < count; i++)
        run_grid(dlsym(build, given[i]), 1, strstr(given[i], "halves") ? 2 : 1, 1, arguments);
    VALGRIND_MAKE_MEM_DEFINED(output, size);
    for (size_t i = 0; i < size; i++) printf("%02x", output[i]);
}
