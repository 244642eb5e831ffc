"""What a program written against a release may call is still there."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from isolcpuset.rpc import daemon_pb2, statistics_pb2
from rig import CHECKOUT
from tests.release import V1

FLAGS = json.loads((V1 / "flags.json").read_text())


def declarations(serialized):
    file = FileDescriptorProto.FromString(serialized)
    found = set()

    def add(scope, messages, enums):
        for enum in enums:
            found.update((scope, enum.name, each.name, each.number) for each in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            for f in message.field:
                found.add((name, f.name, f.number, f.type, f.type_name, f.label, f.proto3_optional))
            add(name, message.nested_type, message.enum_type)

    add(file.package, file.message_type, file.enum_type)
    for service in file.service:
        for m in service.method:
            kinds = m.input_type, m.output_type, m.client_streaming, m.server_streaming
            found.add((file.package, service.name, m.name, *kinds))
    return found


@pytest.mark.parametrize(("name", "now"), [("daemon", daemon_pb2), ("statistics", statistics_pb2)])
def test_every_rpc_and_field_is_as_it_was(name, now):
    released = declarations((V1 / f"{name}.descriptor").read_bytes())
    assert len(released) > 10
    assert released - declarations(now.DESCRIPTOR.serialized_pb) == set()


@pytest.mark.parametrize("command", FLAGS)
def test_every_command_keeps_its_flags(command):
    program, *words = command.split()
    argv = [Path(sys.executable).with_name(program), *words, "--help"]
    text = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    assert set(FLAGS[command]) <= set(re.findall(r"-[-\w]+", text.partition("Options:")[2]))


def test_the_chart_keeps_its_values():
    def paths(values):
        for key, value in values.items():
            yield key
            if isinstance(value, dict):
                yield from (f"{key}.{path}" for path in paths(value))

    now = yaml.safe_load((CHECKOUT / "deploy/helm/isolcpuset/values.yaml").read_text())
    assert set(paths(json.loads((V1 / "values.json").read_text()))) <= set(paths(now))
