/* SoftHSM behind a shim that adds what none of the real modules at hand will do on demand.
 * The variable FAULTS names the faults, and REAL_MODULE the module to wrap. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long ulong;
typedef ulong (*function)(); /* any parameters, so compile as C17 */
struct table { ulong version; function at[68]; };
struct token_info { char label[32], rest[64]; ulong flags, max_sessions; };
struct init_args { void *mutex_functions[4]; ulong flags; };
struct mechanism { ulong type; unsigned char **parameters; };

enum { INITIALIZE = 0, TOKEN_INFO = 6, OPEN_SESSION = 12, CLOSE_SESSION = 13, LOGIN = 18,
       CREATE_OBJECT = 20, ENCRYPT_INIT = 29, SIGN = 43, GENERATE_PAIR = 59, CLOSE_ALL = 14 };

static struct table *real, shim;
static ulong last_slot;
int sessions, most_sessions, signing, most_signing, logins, objects, pairs;

static int fault(char *name) { return getenv("FAULTS") && strstr(getenv("FAULTS"), name); }

static ulong initialize(struct init_args *args) {
    sessions = 0;
    if (fault("cannot-lock") && args && args->flags) return 0x0A;
    return real->at[INITIALIZE](args);
}

static ulong token_info(ulong slot, struct token_info *info) {
    ulong rv = real->at[TOKEN_INFO](slot, info);
    if (fault("final-try")) info->flags |= 0x20000;
    if (fault("locked")) info->flags |= 0x40000;
    if (fault("pin-pad")) info->flags |= 0x100;
    if (fault("one-session")) info->max_sessions = 1;
    if (fault("three-sessions")) info->max_sessions = 3;
    if (fault("nul-padding")) memset(info->label + 5, 0, 27);
    return rv;
}

static ulong open_session(ulong slot, ulong flags, void *a, void *b, ulong *session) {
    if (fault("sessions-taken") && sessions >= 2) return 0xB1;
    if (++sessions > most_sessions) most_sessions = sessions;
    return real->at[OPEN_SESSION](last_slot = slot, flags, a, b, session);
}

static ulong close_session(ulong session) {
    sessions--;
    return real->at[CLOSE_SESSION](session);
}

static ulong login(ulong session, ulong user, char *pin, ulong length) {
    logins++;
    if (fault("pin-pad") && !pin) length = strlen(pin = getenv("TYPED_PIN"));
    return real->at[LOGIN](session, user, pin, length);
}

static ulong create_object(ulong session, void *template, ulong count, ulong *object) {
    if (fault("room-for-one") && objects++) return 0x31;
    return real->at[CREATE_OBJECT](session, template, count, object);
}

static ulong encrypt_init(ulong session, struct mechanism *mechanism, ulong key) {
    if (fault("own-nonce") && mechanism->type == 0x1087) mechanism->parameters[0][0] ^= 1;
    return real->at[ENCRYPT_INIT](session, mechanism, key);
}

static ulong sign(ulong session, void *data, ulong length, void *signature, ulong *size) {
    int now = __sync_add_and_fetch(&signing, 1);
    if (now > most_signing) most_signing = now;
    usleep(1000);
    ulong rv = real->at[SIGN](session, data, length, signature, size);
    __sync_sub_and_fetch(&signing, 1);
    return rv;
}

static ulong generate_pair(ulong s, void *m, void *a, ulong b, void *c, ulong d, void *e, void *f) {
    ulong rv = real->at[GENERATE_PAIR](s, m, a, b, c, d, e, f);
    pairs++;
    if (!fault("answer-lost")) return rv;
    real->at[CLOSE_ALL](last_slot);
    return 0x30;
}

ulong C_GetFunctionList(struct table **table) {
    ((function)dlsym(dlopen(getenv("REAL_MODULE"), RTLD_NOW), "C_GetFunctionList"))(&real);
    shim = *real;
    shim.at[INITIALIZE] = (function)initialize;
    shim.at[TOKEN_INFO] = (function)token_info;
    shim.at[OPEN_SESSION] = (function)open_session;
    shim.at[CLOSE_SESSION] = (function)close_session;
    shim.at[LOGIN] = (function)login;
    shim.at[CREATE_OBJECT] = (function)create_object;
    shim.at[ENCRYPT_INIT] = (function)encrypt_init;
    shim.at[SIGN] = (function)sign;
    shim.at[GENERATE_PAIR] = (function)generate_pair;
    *table = &shim;
    return 0;
}
