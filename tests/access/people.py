"""Callers with tokens of their own."""

import copy
import uuid

import grpc

from mlrun_api.v1 import logs_pb2_grpc, runs_pb2_grpc, tokens_pb2, tokens_pb2_grpc
from tests.support.service import _Authorize


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def parent_of(project):
    return f"projects/{project}/locations/default"


def tokens_of(caller):
    return tokens_pb2_grpc.TokenServiceStub(caller.channel)


def make_token(caller, roles, name=None, **fields):
    token = {"name": name or unique("token"), "roles": roles}
    return tokens_of(caller).CreateToken(tokens_pb2.CreateTokenRequest(token=token, **fields))


def revoke(caller, name):
    tokens_of(caller).RevokeToken(tokens_pb2.RevokeTokenRequest(name=name))


def holding(service, token):
    """The `Service`, as the holder of a token calls it."""
    person = copy.copy(service)
    person.name, person.token = token.name, token.secret
    person.metadata = (("authorization", f"Bearer {token.secret}"),)
    person.channel = grpc.intercept_channel(service.bare_channel, _Authorize(person.metadata))
    person.runs = runs_pb2_grpc.MachineLearningRunServiceStub(person.channel)
    person.logs = logs_pb2_grpc.LogServiceStub(person.channel)
    return person


def person(service, roles, **fields):
    return holding(service, make_token(service, roles, **fields))
