#include "server/net/certificate.h"

#include <openssl/ec.h>
#include <openssl/pem.h>

static EVP_PKEY *make_key(void)
{
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_id(EVP_PKEY_EC, NULL);
    if (maker && EVP_PKEY_keygen_init(maker) > 0 &&
        EVP_PKEY_CTX_set_ec_paramgen_curve_nid(maker, NID_X9_62_prime256v1) > 0)
        EVP_PKEY_keygen(maker, &key);
    EVP_PKEY_CTX_free(maker);
    return key;
}

/* Clients trust the key's pin, so the name and the dates are only for form. The end date is the one
 * that RFC 5280 gives for "never". */
static bool fill_in(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    return ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
           ASN1_TIME_set_string(X509_getm_notAfter(certificate), "99991231235959Z") &&
           X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"copyhold", -1, -1,
                                      0) &&
           X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key) &&
           X509_sign(certificate, key, EVP_sha256());
}

enum status certificate_make(struct buffer *pem, struct error *error)
{
    EVP_PKEY *key = make_key();
    X509 *certificate = X509_new();
    BIO *text = BIO_new(BIO_s_mem());
    bool made = key && certificate && text && fill_in(certificate, key) &&
                PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL) &&
                PEM_write_bio_X509(text, certificate);
    if (made) {
        char *bytes;
        long count = BIO_get_mem_data(text, &bytes);
        buffer_append(pem, bytes, (size_t)count);
    }
    BIO_free(text);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return made ? STATUS_OK : error_set(error, STATUS_IO, "cannot make a key: %s", tls_failure());
}

enum status certificate_load(const char *chain_path, const char *key_path, SSL_CTX **context,
                             char pin[PIN_TEXT_BYTES], struct error *error)
{
    enum status status = tls_context(TLS_server_method(), context, error);
    if (status)
        return status;
    /* An idle connection then holds no buffers, and a busy one reads a record in one call. */
    SSL_CTX_set_mode(*context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(*context, 1);
    /* A key with a passphrase is refused, not asked about. */
    SSL_CTX_set_default_passwd_cb_userdata(*context, "");

    if (!SSL_CTX_use_certificate_chain_file(*context, chain_path))
        status = error_set(error, STATUS_CONFIG, "cannot use the certificate %s: %s", chain_path,
                           tls_failure());
    else if (!SSL_CTX_use_PrivateKey_file(*context, key_path, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(*context))
        status =
            error_set(error, STATUS_CONFIG, "cannot use the key %s: %s", key_path, tls_failure());
    else
        status = tls_pin(SSL_CTX_get0_certificate(*context), pin, error);
    if (status) {
        SSL_CTX_free(*context);
        *context = NULL;
    }
    return status;
}
