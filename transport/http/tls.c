#include "transport/http/tls.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <sodium.h>

#include "common/file.h"
#include "common/log.h"

#define FILE_BYTES_MAX (4 << 20)
#define PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

static gnutls_datum_t datum(const ls_buffer *pem)
{
    return (gnutls_datum_t){(unsigned char *)ls_buffer_text(pem), (unsigned)pem->size};
}

/* libmicrohttpd would only fail to start, without saying which file is at fault. */
static ls_status try_out(const ls_tls *self, const ls_tls_options *options, const char *key_file,
                         ls_error *err)
{
    gnutls_certificate_credentials_t trial;
    if (gnutls_certificate_allocate_credentials(&trial) < 0)
        return ls_fail(err, LS_ERR_IO, "GnuTLS did not start; check its installation");
    gnutls_datum_t certificate = datum(&self->certificate), key = datum(&self->key),
                   authorities = datum(&self->authorities);
    int paired =
        gnutls_certificate_set_x509_key_mem(trial, &certificate, &key, GNUTLS_X509_FMT_PEM);
    bool trusts = !options->authority_file || gnutls_certificate_set_x509_trust_mem(
                                                  trial, &authorities, GNUTLS_X509_FMT_PEM) > 0;
    gnutls_certificate_free_credentials(trial);
    if (paired < 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "cannot use the certificate in %s with the key in %s (%s); give a PEM "
                       "certificate as --ssl-certfile, and its key, without a password, as "
                       "--ssl-keyfile",
                       options->certificate_file, key_file, gnutls_strerror(paired));
    if (!trusts)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s holds no certificate; give --ssl-ca-certs a file of PEM certificates",
                       options->authority_file);
    return LS_OK;
}

ls_status ls_tls_load(const ls_tls_options *options, ls_tls *out, ls_error *err)
{
    *out = (ls_tls){.client_certificates = options->client_certificates};
    if (!options->certificate_file) {
        if (options->key_file || options->authority_file || options->client_certificates)
            return ls_fail(err, LS_ERR_OPTION,
                           "TLS needs the server's certificate; add --ssl-certfile, or leave out "
                           "the other --ssl options");
        return LS_OK;
    }
    if (options->client_certificates && !options->authority_file)
        return ls_fail(err, LS_ERR_OPTION,
                       "--ssl-cert-reqs %d needs to know who signs clients' certificates; add "
                       "--ssl-ca-certs",
                       options->client_certificates);
    if (options->authority_file && !options->client_certificates)
        ls_log(LS_LOG_WARNING, "--ssl-ca-certs checks no client; add --ssl-cert-reqs 2");

    const char *key_file = options->key_file ? options->key_file : options->certificate_file;
    LS_TRY(ls_file_read(options->certificate_file, FILE_BYTES_MAX, &out->certificate, err));
    LS_TRY(ls_file_read(key_file, FILE_BYTES_MAX, &out->key, err));
    if (options->authority_file)
        LS_TRY(ls_file_read(options->authority_file, FILE_BYTES_MAX, &out->authorities, err));
    return try_out(out, options, key_file, err);
}

void ls_tls_free(ls_tls *self)
{
    if (self->key.data)
        sodium_memzero(self->key.data, self->key.size);
    ls_buffer_free(&self->certificate);
    ls_buffer_free(&self->key);
    ls_buffer_free(&self->authorities);
}

bool ls_tls_settings(const ls_tls *self, struct MHD_OptionItem out[LS_TLS_SETTINGS_MAX])
{
    if (self->certificate.size > 0) {
        *out++ = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0, self->certificate.data};
        *out++ = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0, self->key.data};
        *out++ = (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0, PRIORITIES};
    }
    if (self->client_certificates)
        *out++ = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_TRUST, 0, self->authorities.data};
    *out = (struct MHD_OptionItem){MHD_OPTION_END, 0, NULL};
    return self->certificate.size > 0;
}

static int verify_required(gnutls_session_t session)
{
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned faults;
    bool sound = gnutls_certificate_verify_peers(session, &purpose, 1, &faults) == 0 && !faults;
    return sound ? 0 : GNUTLS_E_CERTIFICATE_ERROR;
}

static int verify_if_shown(gnutls_session_t session)
{
    return gnutls_certificate_get_peers(session, &(unsigned){0}) ? verify_required(session) : 0;
}

void ls_tls_guard(const ls_tls *self, struct MHD_Connection *connection)
{
    if (!self->client_certificates)
        return;
    bool required = self->client_certificates == 2;
    gnutls_session_t session =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    gnutls_certificate_server_set_request(session,
                                          required ? GNUTLS_CERT_REQUIRE : GNUTLS_CERT_REQUEST);
    gnutls_session_set_verify_function(session, required ? verify_required : verify_if_shown);
}
