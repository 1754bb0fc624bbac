/* Keeps a libcurl multi handle's own descriptors out of the programs that the caller starts. */
#ifndef HTTP_WAKEUP_H
#define HTTP_WAKEUP_H

#include <curl/curl.h>

/* Costs a few hundred system calls, so it is only for a handle that outlives a store call. */
void wakeup_close_on_exec(CURLM *multi);

#endif
