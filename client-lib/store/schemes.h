/* The URL schemes that Copyhold has a store for. A new store adds its row here.
 *
 * location.c reads the names and the roots, store.c the names and the drivers, and Python asks
 * copyhold_scheme(). It is a macro so that the simulator, which has no drivers, can link
 * location.c. fsspec's entry points in pyproject.toml cannot be derived from it, so
 * tests/e2e/test_python_abi.py compares them. */
#ifndef STORE_SCHEMES_H
#define STORE_SCHEMES_H

/* How a URL's host becomes the root of the path by which the server knows a file. */
enum scheme_root {
    ROOT_MOUNTED, /* No root: a path on this machine, with its symbolic links resolved. */
    ROOT_HDFS,    /* "hdfs://", and the cluster's name if the server knows several. */
    ROOT_SFTP,    /* "sftp://host[:port]". */
    ROOT_S3,      /* "s3://bucket", and "@" and the name of its server unless that is AWS. */
};

/* X(name, root, the driver's store_opener) */
#define STORE_SCHEMES(X)                      \
    X("file", ROOT_MOUNTED, posix_store_open) \
    X("hdfs", ROOT_HDFS, hdfs_store_open)     \
    X("webhdfs", ROOT_HDFS, hdfs_store_open)  \
    X("swebhdfs", ROOT_HDFS, hdfs_store_open) \
    X("sftp", ROOT_SFTP, sftp_store_open)     \
    X("s3", ROOT_S3, s3_store_open)

#endif
