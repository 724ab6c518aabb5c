/* Services, and the choice of a backend. */
#include "common.h"

struct frontend {
    __be32 address;
    u16 port;
    u8 protocol;
    u8 pad;
};
/* Changed backends are written under a new list number, and take effect in one write here. */
struct service {
    u32 list;
    u32 count;
};
BPF_F_TABLE("hash", struct frontend, struct service, services, 65536, NO_PREALLOC);

struct slot {
    u32 list;
    u32 number;
};
struct backend {
    __be32 address;
    u16 port;
    u16 pad;
};
BPF_F_TABLE("hash", struct slot, struct backend, backends, 262144, NO_PREALLOC);

/* What each socket asked for, so that it can be told the same. */
struct translation {
    u64 socket;
    struct backend backend;
};
BPF_TABLE("lru_hash", struct translation, struct frontend, translations, 65536);

INLINE struct backend *pick_backend(struct service *service, u32 choice)
{
    u32 count = service->count;
    struct slot slot = {service->list, count ? choice % count : 0};

    return backends.lookup(&slot);
}
