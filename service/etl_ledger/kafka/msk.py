"""Amazon MSK's IAM authentication, which librdkafka knows only as OAUTHBEARER with a callback for the token."""

import logging
import os
import re
import time
from typing import Any

from etl_ledger.errors import LedgerError

log = logging.getLogger(__name__)

MECHANISM = "AWS_MSK_IAM"  # as Java's clients name it
_RETRY_SECONDS = 10


def iam_config(brokers: str) -> dict[str, Any]:
    """Credentials come from AWS's usual chain: the environment, a profile, or the pod's or machine's role."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise LedgerError(f"{MECHANISM} needs the extra `msk`: in a clone, pip install '.[msk]'") from None
    named = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", brokers)
    region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise LedgerError(f"{MECHANISM} needs the cluster's region, which the brokers' names lack; set AWS_REGION")

    def token(_: Any) -> tuple[str, float]:
        try:
            signed, expiry_milliseconds = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:  # the client would refuse to start, or raise it into a job
            log.warning("etl-ledger: AWS gave no credentials for MSK (%s); trying again", type(error).__name__)
            return "none", time.time() + _RETRY_SECONDS
        return signed, expiry_milliseconds / 1000

    return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}
