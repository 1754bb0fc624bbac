/* A libcurl multi handle that leaves nothing open in the programs that our host starts. */
#ifndef WEBHDFS_MULTI_H
#define WEBHDFS_MULTI_H

#include <curl/curl.h>

/* As curl_multi_init(). */
CURLM *multi_open(void);

#endif
