/* Finds a cluster's WebHDFS addresses, and its umask, in Hadoop's configuration. No I/O. */
#ifndef WEBHDFS_LOCATE_H
#define WEBHDFS_LOCATE_H

#include "client-lib/store/webhdfs/site.h"
#include "client-lib/store/webhdfs/webhdfs.h"

/* Adds the addresses of what `scheme://authority` names: a nameservice, a NameNode, or with an
 * empty authority the default filesystem. Adds none if they cannot be known. With `guess`, a
 * NameNode that has no configured address is taken to use Hadoop 3's usual port. */
enum status locate_namenodes(const struct site *site, const char *scheme, const char *authority,
                             bool guess, struct webhdfs_addresses *addresses, struct error *error);

enum status locate_umask(const struct site *site, unsigned *umask, struct error *error);

#endif
