/* A PC/SC library with one reader, which OpenSC loads in place of libpcsclite.
 *
 * The card is the server at the Unix socket that the variable CARD_SOCKET names (see card.py).
 * It serves one connection at a time, so a connection is a PC/SC transaction. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define READER "Emulated reader 00 00\0"
#define PROTOCOL_T1 2
#define STATE_CHANGED 0x02
#define STATE_PRESENT 0x20
#define STATE_UNKNOWN 0x04
#define STATUS_POWERED_AND_READY 0x34
#define SUCCESS 0
#define E_INVALID_HANDLE 0x80100003
#define E_TIMEOUT 0x8010000A
#define E_NOT_TRANSACTED 0x80100016
#define E_UNSUPPORTED_FEATURE 0x8010001F

typedef unsigned long DWORD;
typedef unsigned char BYTE;
/* It serves as both the context and the card's handle. */
typedef struct { struct sockaddr_un address; int transaction; } Reader;
typedef struct { const char *name; void *data; DWORD current, event, atr_size; BYTE atr[33]; } State;

/* The answer to reset of a SmartCard-HSM, from OpenSC's table. */
static const BYTE ATR[] = {0x3B, 0xDE, 0x18, 0xFF, 0x81, 0x91, 0xFE, 0x1F, 0xC3, 0x80, 0x31, 0x81,
                           0x54, 0x48, 0x53, 0x4D, 0x31, 0x73, 0x80, 0x21, 0x40, 0x81, 0x07, 0x1C};

static void answer(void *output, DWORD *output_size, const void *value, DWORD size) {
    if (output) memcpy(output, value, size);
    if (output_size) *output_size = size;
}

long SCardEstablishContext(DWORD scope, void *reserved, void *reserved2, Reader **context) {
    Reader *reader = *context = calloc(1, sizeof *reader);
    reader->address.sun_family = AF_UNIX;
    strncpy(reader->address.sun_path, getenv("CARD_SOCKET"), sizeof reader->address.sun_path - 1);
    reader->transaction = -1;
    return SUCCESS;
}

long SCardReleaseContext(Reader *reader) { return SUCCESS; }

long SCardCancel(Reader *reader) { return SUCCESS; }

long SCardListReaders(Reader *reader, const char *groups, char *names, DWORD *size) {
    answer(names, size, READER, sizeof READER);
    return (long)reader == -1 ? E_INVALID_HANDLE : SUCCESS;
}

long SCardGetStatusChange(Reader *reader, DWORD timeout, State *states, DWORD count) {
    long result = E_TIMEOUT;
    for (State *state = states; state < states + count; state++) {
        state->event = strcmp(state->name, READER) ? STATE_UNKNOWN : STATE_PRESENT;
        answer(state->atr, &state->atr_size, ATR, sizeof ATR);
        if (state->event & ~state->current) state->event |= STATE_CHANGED, result = SUCCESS;
    }
    return result;
}

long SCardConnect(Reader *reader, const char *name, DWORD sharing, DWORD protocols, Reader **card,
                  DWORD *protocol) {
    *card = reader;
    *protocol = PROTOCOL_T1;
    return SUCCESS;
}

long SCardReconnect(Reader *reader, DWORD sharing, DWORD protocols, DWORD action, DWORD *protocol) {
    *protocol = PROTOCOL_T1;
    return SUCCESS;
}

long SCardDisconnect(Reader *reader, DWORD action) { return SUCCESS; }

long SCardStatus(Reader *reader, char *name, DWORD *name_size, DWORD *status, DWORD *protocol,
                 BYTE *atr, DWORD *atr_size) {
    answer(name, name_size, READER, sizeof READER);
    answer(atr, atr_size, ATR, sizeof ATR);
    if (status) *status = STATUS_POWERED_AND_READY;
    if (protocol) *protocol = PROTOCOL_T1;
    return SUCCESS;
}

long SCardControl(Reader *reader, DWORD code, void *input, DWORD input_size, void *output,
                  DWORD room, DWORD *output_size) {
    return E_UNSUPPORTED_FEATURE;
}

long SCardBeginTransaction(Reader *reader) {
    reader->transaction = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    /* If this fails, so does the next SCardTransmit. */
    connect(reader->transaction, (struct sockaddr *)&reader->address, sizeof reader->address);
    return SUCCESS;
}

long SCardEndTransaction(Reader *reader, DWORD action) {
    shutdown(reader->transaction, SHUT_RDWR); /* A forked child may hold a copy. */
    close(reader->transaction);
    reader->transaction = -1;
    return SUCCESS;
}

long SCardTransmit(Reader *reader, void *send_pci, const BYTE *command, DWORD command_size,
                   void *receive_pci, BYTE *response, DWORD *response_size) {
    if (send(reader->transaction, command, command_size, MSG_NOSIGNAL) < 0) return E_NOT_TRANSACTED;
    ssize_t size = recv(reader->transaction, response, *response_size, 0);
    if (size <= 0) return E_NOT_TRANSACTED;
    *response_size = size;
    return SUCCESS;
}
