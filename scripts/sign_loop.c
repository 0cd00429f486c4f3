/* The plain C loop that overhead.py compares with: RSA signatures through PKCS#11, and no more.
 * It calls the functions that the module exports, so it needs no header. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef unsigned long ulong;
struct field { ulong type; void *value; ulong length; }; /* CK_ATTRIBUTE and CK_MECHANISM */
enum { CALLERS = 2, OS_LOCKING_OK = 2, SERIAL_SESSION = 4, SHA256_RSA_PKCS = 0x40 };

static ulong sessions[CALLERS], key;
static ulong (*sign_init)(ulong, struct field *, ulong);
static ulong (*sign)(ulong, void *, ulong, void *, ulong *);

#define CHECK(call) do { ulong rv = (call); \
    if (rv) { fprintf(stderr, "%s: %#lx\n", #call, rv); exit(1); } } while (0)
#define CALL(name, types, ...) CHECK(((ulong (*) types)dlsym(module, #name))(__VA_ARGS__))

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

void start(char *path, char *pin, char *label) {
    void *module = dlopen(path, RTLD_NOW);
    struct { void *mutex_functions[4]; ulong flags; void *reserved; } arguments = {
        {NULL}, OS_LOCKING_OK, NULL};
    ulong slots[8], count = 8, private_key = 3;
    struct field wanted[] = {{0, &private_key, sizeof private_key}, {3, label, strlen(label)}};

    CHECK(!module);
    CALL(C_Initialize, (void *), &arguments);
    CALL(C_GetSlotList, (unsigned char, ulong *, ulong *), 1, slots, &count);
    for (int i = 0; i < CALLERS; i++)
        CALL(C_OpenSession, (ulong, ulong, void *, void *, ulong *),
             slots[0], SERIAL_SESSION, NULL, NULL, &sessions[i]);
    CALL(C_Login, (ulong, ulong, char *, ulong), sessions[0], 1, pin, strlen(pin));
    CALL(C_FindObjectsInit, (ulong, struct field *, ulong), sessions[0], wanted, 2);
    CALL(C_FindObjects, (ulong, ulong *, ulong, ulong *), sessions[0], &key, 1, &count);
    CALL(C_FindObjectsFinal, (ulong), sessions[0]);
    sign_init = dlsym(module, "C_SignInit");
    sign = dlsym(module, "C_Sign");
}

double signatures_per_second(int caller, double seconds) {
    struct field mechanism = {SHA256_RSA_PKCS, NULL, 0};
    unsigned char message[32] = {0}, signature[512];
    double began = now(), elapsed;
    long count = 0;
    do {
        ulong length = sizeof signature;
        CHECK(sign_init(sessions[caller], &mechanism, key));
        CHECK(sign(sessions[caller], message, sizeof message, signature, &length));
        count++;
    } while ((elapsed = now() - began) < seconds);
    return count / elapsed;
}
