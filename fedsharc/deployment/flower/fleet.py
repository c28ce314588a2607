"""One signed call to the sites' port, which changes nothing there."""

import ssl

import httpx
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.node_pb2 import Node
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedsharc.deployment.enrolment import Invitation
from fedsharc.privacy import keys

MAX_SECONDS_AHEAD, MAX_SECONDS_BEHIND = SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE


def fleet_client(invitation: Invitation, key: keys.PrivateKey) -> FleetHttpClient:
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    trust = ssl.create_default_context(cadata=invitation.certificate)
    return FleetHttpClient(f"https://{invitation.address}", interceptors=[signer], verify=trust, timeout=10)


def knock(invitation: Invitation, key: keys.PrivateKey) -> httpx.Response:
    """Asks for a run that cannot exist. The status is 401 unless the signature is accepted."""
    with fleet_client(invitation, key) as client:
        try:
            client.GetRun(GetRunRequest(node=Node(node_id=keys.node_id(key.public_key())), run_id=0))
        except httpx.HTTPStatusError as refusal:
            return refusal.response
    raise httpx.RemoteProtocolError("it is no SuperLink")
