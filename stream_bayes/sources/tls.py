"""How every server's certificate is checked: a broker's, a registry's or a webhook's."""

import ssl


def tls_context(cafile: str | None = None) -> ssl.SSLContext:
    """It trusts the authorities in `cafile`, or else the system's."""
    context = ssl.create_default_context(cafile=cafile)
    # Python 3.13 refuses some private authorities that earlier versions and librdkafka accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
