/* SoftHSM behind a shim that adds faults, and habits that are documented for other tokens.
 * The variable FAULTS names them, and REAL_MODULE the module to wrap. */
#include <dlfcn.h>
#include <p11-kit/pkcs11.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BAD_SLOT 0x7777
#define SHA256_HMAC_KEY 0x2B
#define PUBLIC_KEY_INFO 0x129

typedef CK_SESSION_HANDLE Session;
typedef CK_OBJECT_HANDLE Object;
typedef CK_ATTRIBUTE Template[];
struct gcm { CK_BYTE *iv; CK_ULONG iv_bytes, iv_bits; CK_BYTE *aad; CK_ULONG aad_bytes, tag_bits; };

static CK_FUNCTION_LIST *real, shim;
static CK_SLOT_ID last_slot;
static CK_BYTE own_iv[16];
static CK_ULONG own_iv_bytes;
int sessions, most_sessions, signing, most_signing, logins, objects, pairs, stuck;
int hanging;  /* While a test keeps this set, C_Sign does not return. */
int last_signing_session;

/* A test sets these to make one function return a code, `failures` times. */
char failing_function[32];
CK_RV failing_code;
int failures;
#define FAIL_AS(name) if (failures && !strcmp(failing_function, #name)) return failures--, failing_code

static int fault(char *name) { return getenv("FAULTS") && strstr(getenv("FAULTS"), name); }

static CK_ATTRIBUTE *find(Template template, CK_ULONG count, CK_ATTRIBUTE_TYPE type) {
    while (count--)
        if (template[count].type == type) return &template[count];
    return NULL;
}

/* 1, 0, or -1 if the template does not have the flag. */
static int flag(Template template, CK_ULONG count, CK_ATTRIBUTE_TYPE type) {
    CK_ATTRIBUTE *found = find(template, count, type);
    return found ? *(CK_BBOOL *)found->pValue : -1;
}

static CK_ULONG number(Template template, CK_ULONG count, CK_ATTRIBUTE_TYPE type) {
    CK_ATTRIBUTE *found = find(template, count, type);
    return found ? *(CK_ULONG *)found->pValue : -1UL;
}

static void force(Template template, CK_ULONG count, CK_ATTRIBUTE_TYPE type, CK_BBOOL value) {
    static CK_BBOOL values[] = {0, 1};
    if (find(template, count, type)) find(template, count, type)->pValue = &values[value];
}

/* Refuses or changes a new object's template. */
static CK_RV vet(Template t, CK_ULONG n) {
    static CK_ULONG generic = CKK_GENERIC_SECRET;
    CK_ULONG class = number(t, n, CKA_CLASS), type = number(t, n, CKA_KEY_TYPE);
    int is_public = class == CKO_PUBLIC_KEY, stored = flag(t, n, CKA_TOKEN);
    if (fault("stored-only") && !stored) return CKR_ATTRIBUTE_VALUE_INVALID;
    if (fault("full-disk") && stored) return CKR_GENERAL_ERROR;
    if (fault("all-private") && !flag(t, n, CKA_PRIVATE)) return CKR_ATTRIBUTE_VALUE_INVALID;
    if (fault("public-not-private") && is_public && flag(t, n, CKA_PRIVATE))
        return CKR_TEMPLATE_INCONSISTENT;
    if (fault("none-private") && flag(t, n, CKA_PRIVATE)) return CKR_TEMPLATE_INCONSISTENT;
    if (fault("sensitive-only") && !flag(t, n, CKA_SENSITIVE)) return CKR_ATTRIBUTE_VALUE_INVALID;
    if (fault("aes-no-sign") && type == CKK_AES && flag(t, n, CKA_SIGN) > 0)
        return CKR_TEMPLATE_INCONSISTENT;
    if (fault("ec-no-crypt-flags") && type == CKK_EC &&
        (find(t, n, CKA_ENCRYPT) || find(t, n, CKA_DECRYPT)))
        return CKR_ATTRIBUTE_VALUE_INVALID;
    if (fault("no-key-info") && find(t, n, PUBLIC_KEY_INFO)) return CKR_ATTRIBUTE_TYPE_INVALID;
    if (fault("typed-hmac") && type == CKK_GENERIC_SECRET) return CKR_ATTRIBUTE_VALUE_INVALID;
    if (fault("typed-hmac") && type == SHA256_HMAC_KEY) find(t, n, CKA_KEY_TYPE)->pValue = &generic;
    if (fault("vendor-template") && !find(t, n, CKA_VENDOR_DEFINED)) return CKR_TEMPLATE_INCOMPLETE;
    if (fault("stores-everything")) force(t, n, CKA_TOKEN, 1);
    if (fault("stores-nothing")) force(t, n, CKA_TOKEN, 0);
    if (fault("ignores-sensitive")) force(t, n, CKA_SENSITIVE, 0);
    if (fault("ignores-extractable")) force(t, n, CKA_EXTRACTABLE, 1);
    if (fault("ignores-private")) force(t, n, CKA_PRIVATE, 0);
    if (fault("ignores-usage")) force(t, n, CKA_DECRYPT, 1);
    return CKR_OK;
}

static CK_RV initialize(void *args) {
    sessions = 0;
    if (fault("needs-init-string")) return CKR_ARGUMENTS_BAD;
    if (fault("cannot-lock") && args && ((CK_C_INITIALIZE_ARGS *)args)->flags) return CKR_CANT_LOCK;
    return real->C_Initialize(args);
}

static CK_RV module_info(CK_INFO *info) {
    CK_RV rv = real->C_GetInfo(info);
    if (fault("unknown-vendor") || fault("proxy")) memset(info->manufacturerID, 'x', 32);
    return rv;
}

static CK_RV slot_list(CK_BBOOL present, CK_SLOT_ID *slots, CK_ULONG *count) {
    int extra = fault("bad-neighbour");
    if (slots && extra) *slots++ = BAD_SLOT, --*count;
    CK_RV rv = real->C_GetSlotList(present, slots, count);
    *count += extra;
    return rv;
}

static CK_RV slot_info(CK_SLOT_ID slot, CK_SLOT_INFO *info) {
    return slot == BAD_SLOT ? CKR_TOKEN_NOT_RECOGNIZED : real->C_GetSlotInfo(slot, info);
}

static CK_RV token_info(CK_SLOT_ID slot, CK_TOKEN_INFO *info) {
    CK_RV rv = real->C_GetTokenInfo(slot, info);
    if (fault("final-try")) info->flags |= CKF_USER_PIN_FINAL_TRY;
    if (fault("locked")) info->flags |= CKF_USER_PIN_LOCKED;
    if (fault("pin-pad")) info->flags |= CKF_PROTECTED_AUTHENTICATION_PATH;
    if (fault("no-login-flag")) info->flags &= ~CKF_LOGIN_REQUIRED;
    if (fault("one-session")) info->ulMaxSessionCount = 1;
    if (fault("three-sessions")) info->ulMaxSessionCount = 3;
    if (fault("unknown-vendor")) memset(info->manufacturerID, 'x', 32), memset(info->model, 'x', 16);
    if (fault("nul-padding")) memset(info->label + 5, 0, 27);
    return rv;
}

static CK_RV open_session(CK_SLOT_ID slot, CK_FLAGS flags, void *a, CK_NOTIFY b, Session *session) {
    if (fault("sessions-taken") && sessions >= 2) return CKR_SESSION_COUNT;
    if (fault("no-read-write") && flags & CKF_RW_SESSION) return CKR_TOKEN_WRITE_PROTECTED;
    if (fault("no-read-only") && !(flags & CKF_RW_SESSION)) return CKR_FUNCTION_FAILED;
    int now = __sync_add_and_fetch(&sessions, 1);
    if (now > most_sessions) most_sessions = now;
    return real->C_OpenSession(last_slot = slot, flags, a, b, session);
}

static CK_RV close_session(Session session) {
    __sync_sub_and_fetch(&sessions, 1);
    return real->C_CloseSession(session);
}

static CK_RV login(Session session, CK_USER_TYPE user, CK_BYTE *pin, CK_ULONG length) {
    logins++;
    if (fault("pin-pad") && !pin) length = strlen((char *)(pin = (CK_BYTE *)getenv("TYPED_PIN")));
    return real->C_Login(session, user, pin, length);
}

static CK_RV get_attributes(Session session, Object object, Template template, CK_ULONG count) {
    CK_ULONG class = 0;
    CK_RV result = CKR_OK;
    FAIL_AS(C_GetAttributeValue);
    if (!fault("no-modulus") && !fault("no-key-size") && !fault("stops-at-unknown") &&
        !fault("gives-nothing-out"))
        return real->C_GetAttributeValue(session, object, template, count);
    real->C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){CKA_CLASS, &class, sizeof class}, 1);
    for (CK_ATTRIBUTE *each = template; each < template + count; each++) {
        CK_RV rv = CKR_ATTRIBUTE_TYPE_INVALID;
        if (fault("no-modulus") && class == CKO_PRIVATE_KEY &&
            (each->type == CKA_MODULUS || each->type == PUBLIC_KEY_INFO))
            each->ulValueLen = -1;
        else if (fault("no-key-size") && each->type == CKA_VALUE_LEN)
            each->ulValueLen = -1;
        else if (fault("gives-nothing-out") && class >= CKO_PRIVATE_KEY && each->type == CKA_VALUE)
            each->ulValueLen = -1, rv = CKR_ATTRIBUTE_SENSITIVE;
        else
            rv = real->C_GetAttributeValue(session, object, each, 1);
        if (rv) result = rv;
        if (rv && fault("stops-at-unknown")) break;
    }
    return result;
}

static CK_RV create_object(Session session, Template template, CK_ULONG count, Object *object) {
    static int has_private;
    CK_ULONG class = number(template, count, CKA_CLASS);
    if (class == CKO_DATA && (fault("room-for-one") || fault("killed-at-second-object")))
        return real->C_CreateObject(session, template, count, object);
    if (fault("room-for-one") && objects++) return CKR_DEVICE_MEMORY;
    if (fault("killed-at-second-object") && objects++) _exit(9);
    if (fault("no-import")) return CKR_FUNCTION_NOT_SUPPORTED;
    if (fault("unwrap-only") && class == CKO_PRIVATE_KEY) return CKR_TEMPLATE_INCONSISTENT;
    has_private |= class == CKO_PRIVATE_KEY;
    if (fault("private-first") && !has_private) return CKR_ATTRIBUTE_VALUE_INVALID;
    return vet(template, count) ?: real->C_CreateObject(session, template, count, object);
}

static CK_RV generate(Session s, CK_MECHANISM *m, Template template, CK_ULONG count, Object *key) {
    if (fault("lacks-listed-generation")) return CKR_FUNCTION_NOT_SUPPORTED;
    return vet(template, count) ?: real->C_GenerateKey(s, m, template, count, key);
}

static CK_RV generate_pair(Session s, CK_MECHANISM *m, Template public, CK_ULONG public_count,
                           Template private, CK_ULONG count, Object *half, Object *key) {
    CK_RV rv = vet(public, public_count) ?: vet(private, count);
    if (rv) return rv;
    rv = real->C_GenerateKeyPair(s, m, public, public_count, private, count, half, key);
    pairs++;
    if (!fault("answer-lost")) return rv;
    real->C_CloseAllSessions(last_slot);
    return CKR_DEVICE_ERROR;
}

static CK_RV unwrap(Session s, CK_MECHANISM *m, Object with, CK_BYTE *blob, CK_ULONG size,
                    Template template, CK_ULONG count, Object *key) {
    FAIL_AS(C_UnwrapKey);
    return vet(template, count) ?: real->C_UnwrapKey(s, m, with, blob, size, template, count, key);
}

static CK_RV derive(Session s, CK_MECHANISM *m, Object from, Template t, CK_ULONG n, Object *key) {
    return vet(t, n) ?: real->C_DeriveKey(s, m, from, t, n, key);
}

static CK_RV encrypt_init(Session session, CK_MECHANISM *mechanism, Object key) {
    static const CK_BYTE zeros[12];
    own_iv_bytes = 0;
    if (mechanism->mechanism != CKM_AES_GCM) return real->C_EncryptInit(session, mechanism, key);
    struct gcm gcm = *(struct gcm *)mechanism->pParameter;
    if (fault("wants-zero-iv") && memcmp(gcm.iv, zeros, 12)) return CKR_MECHANISM_PARAM_INVALID;
    if (fault("draws-iv")) real->C_GenerateRandom(session, gcm.iv, gcm.iv_bytes);
    if (fault("appends-iv")) {
        own_iv_bytes = gcm.iv_bytes = fault("appends-iv-12") ? 12 : 16;
        real->C_GenerateRandom(session, gcm.iv = own_iv, own_iv_bytes);
    }
    return real->C_EncryptInit(session, &(CK_MECHANISM){CKM_AES_GCM, &gcm, sizeof gcm}, key);
}

static CK_RV append_iv(CK_RV rv, CK_BYTE *output, CK_ULONG *size) {
    if (rv == CKR_OK) memcpy(output + *size, own_iv, own_iv_bytes), *size += own_iv_bytes;
    return rv;
}

static CK_RV encrypt_whole(Session s, CK_BYTE *data, CK_ULONG length, CK_BYTE *output, CK_ULONG *size) {
    if (own_iv_bytes && *size < length + 32) return *size = length + 32, CKR_BUFFER_TOO_SMALL;
    CK_RV rv = append_iv(real->C_Encrypt(s, data, length, output, size), output, size);
    *size -= fault("short-output");
    return rv;
}

static CK_RV encrypt_final(Session session, CK_BYTE *output, CK_ULONG *size) {
    return append_iv(real->C_EncryptFinal(session, output, size), output, size);
}

static CK_RV sign_init(Session session, CK_MECHANISM *mechanism, Object key) {
    CK_RSA_PKCS_PSS_PARAMS *pss = mechanism->pParameter;
    FAIL_AS(C_SignInit);
    if (fault("no-pss-sha224") && pss && pss->hashAlg == CKM_SHA224)
        return CKR_MECHANISM_PARAM_INVALID;
    if (fault("no-raw-rsa") && mechanism->mechanism == CKM_RSA_PKCS) return CKR_MECHANISM_INVALID;
    return real->C_SignInit(session, mechanism, key);
}

static CK_RV sign(Session session, CK_BYTE *data, CK_ULONG length, CK_BYTE *output, CK_ULONG *size) {
    CK_ULONG room = *size;
    int now = __sync_add_and_fetch(&signing, 1);
    if (now > most_signing) most_signing = now;
    last_signing_session = session;
    if (!failures) usleep(1000);
    for (stuck += hanging; *(volatile int *)&hanging;) usleep(1000);
    CK_RV rv = real->C_Sign(session, data, length, output, size);
    __sync_sub_and_fetch(&signing, 1);
    FAIL_AS(C_Sign);
    if (fault("small-buffer") && length > 1200) return CKR_DATA_LEN_RANGE;
    if (fault("sha384-only") && length != 48) return CKR_DATA_LEN_RANGE;
    if (fault("exact-buffer") && room != *size) return CKR_ARGUMENTS_BAD;
    *size -= fault("short-output");
    return rv;
}

static CK_RV verify_init(Session session, CK_MECHANISM *mechanism, Object key) {
    FAIL_AS(C_VerifyInit);
    return real->C_VerifyInit(session, mechanism, key);
}

static CK_RV verify(Session s, CK_BYTE *data, CK_ULONG length, CK_BYTE *signature, CK_ULONG size) {
    CK_RV rv = real->C_Verify(s, data, length, signature, size);
    FAIL_AS(C_Verify);
    return rv;
}

static CK_RV decrypt_init(Session session, CK_MECHANISM *mechanism, Object key) {
    FAIL_AS(C_DecryptInit);
    return real->C_DecryptInit(session, mechanism, key);
}

static CK_RV decrypt(Session s, CK_BYTE *data, CK_ULONG length, CK_BYTE *output, CK_ULONG *size) {
    CK_RV rv = real->C_Decrypt(s, data, length, output, size);
    FAIL_AS(C_Decrypt);
    return rv;
}

static CK_RV find_init(Session session, Template template, CK_ULONG count) {
    FAIL_AS(C_FindObjectsInit);
    return real->C_FindObjectsInit(session, template, count);
}

static CK_RV find_objects(Session session, Object *found, CK_ULONG room, CK_ULONG *count) {
    FAIL_AS(C_FindObjects);
    return real->C_FindObjects(session, found, room, count);
}

static CK_RV wrap(Session s, CK_MECHANISM *m, Object with, Object key, CK_BYTE *blob, CK_ULONG *size) {
    if (fault("gives-nothing-out")) return CKR_KEY_UNEXTRACTABLE;
    return real->C_WrapKey(s, m, with, key, blob, size);
}

static CK_RV random_bytes(Session session, CK_BYTE *output, CK_ULONG size) {
    if (fault("random-limits") && (size < 8 || size > 1024)) return CKR_ARGUMENTS_BAD;
    return real->C_GenerateRandom(session, output, size);
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST **table) {
    void *module = dlopen(getenv("REAL_MODULE"), RTLD_NOW);
    ((CK_C_GetFunctionList)dlsym(module, "C_GetFunctionList"))(&real);
    shim = *real;
    shim.C_Initialize = initialize;
    shim.C_GetInfo = module_info;
    shim.C_GetSlotList = slot_list;
    shim.C_GetSlotInfo = slot_info;
    shim.C_GetTokenInfo = token_info;
    shim.C_OpenSession = open_session;
    shim.C_CloseSession = close_session;
    shim.C_Login = login;
    shim.C_GetAttributeValue = get_attributes;
    shim.C_CreateObject = create_object;
    shim.C_GenerateKey = generate;
    shim.C_GenerateKeyPair = generate_pair;
    shim.C_UnwrapKey = unwrap;
    shim.C_DeriveKey = derive;
    shim.C_EncryptInit = encrypt_init;
    shim.C_Encrypt = encrypt_whole;
    shim.C_EncryptFinal = encrypt_final;
    shim.C_SignInit = sign_init;
    shim.C_Sign = sign;
    shim.C_VerifyInit = verify_init;
    shim.C_Verify = verify;
    shim.C_DecryptInit = decrypt_init;
    shim.C_Decrypt = decrypt;
    shim.C_FindObjectsInit = find_init;
    shim.C_FindObjects = find_objects;
    shim.C_WrapKey = wrap;
    shim.C_GenerateRandom = random_bytes;
    *table = &shim;
    return CKR_OK;
}
