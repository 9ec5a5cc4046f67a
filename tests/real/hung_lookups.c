/* Preloaded in place of the system's resolver. Every lookup hangs for 8 s and fails, and none leaves the machine. */
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    sleep(8);
    return EAI_AGAIN;
}
