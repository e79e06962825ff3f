"""Debian's mosquitto on loopback, and a client that subscribes to it."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.bridges import TIMEOUT_S
from tests.support.waiting import wait_until


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def create_certificate(path, *options):
    """Write a certificate, and its key beside it. `options` are passed to `openssl req`."""
    request = f"req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={path.stem}"
    outputs = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run(["openssl", *request.split(), *outputs, *options], check=True, capture_output=True)


class Mosquitto:
    """`port` allows anonymous clients. With `password`, `tls_port` authenticates the user `door`.

    `acl_lines` restrict that user.
    """

    def __init__(self, directory, password=None, acl_lines=("topic readwrite #",)):
        directory.mkdir()
        self.port, self.tls_port = _find_free_port(), _find_free_port()
        self.certificate_file = directory / "broker.pem"
        self._config_file = directory / "mosquitto.conf"
        # Started as root, mosquitto would otherwise switch to a user who cannot read `directory`.
        lines = [f"user {getpass.getuser()}", "per_listener_settings true"]
        if password:
            key_file, password_file = directory / "broker.key", directory / "passwords"
            create_certificate(self.certificate_file, "-addext", "subjectAltName=IP:127.0.0.1")
            self._acl_file = directory / "acl"
            self.write_acl(acl_lines)
            subprocess.run(["mosquitto_passwd", "-c", "-b", password_file, "door", password], check=True)
            lines += [f"listener {self.tls_port} 127.0.0.1", f"password_file {password_file}"]
            lines += [
                f"certfile {self.certificate_file}",
                f"keyfile {key_file}",
                f"acl_file {self._acl_file}",
            ]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        self._config_file.write_text("\n".join(lines) + "\n")
        self.start()

    def write_acl(self, acl_lines):
        """The broker reads the file when it starts."""
        self._acl_file.write_text("\n".join(["user door", *acl_lines, ""]))

    def start(self):
        executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert executable, "these tests require mosquitto: apt-get install mosquitto"
        self.process = subprocess.Popen([executable, "-c", self._config_file], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _is_listening(self):
        with socket.socket() as client_socket:
            return client_socket.connect_ex(("127.0.0.1", self.port)) == 0


class MqttSubscriber:
    """Records the messages of every topic, from now on. With `client_id` the session persists."""

    def __init__(self, broker, client_id=""):
        self.messages = []
        self._acknowledged = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
        self._client.on_message = lambda _client, _data, message: self.messages.append(message)
        self._client.on_subscribe = self._client.on_unsubscribe = lambda *_: self._acknowledged.set()
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 60 if client_id else 0
        self._client.connect("127.0.0.1", broker.port, clean_start=not client_id, properties=properties)
        self._client.subscribe("#", qos=1)
        self._client.loop_start()
        assert self._acknowledged.wait(TIMEOUT_S)

    def get_payloads(self, topic):
        """Return the payloads of `topic` that the broker has forwarded so far, after one round trip."""
        self._acknowledged.clear()
        self._client.unsubscribe("unused")
        assert self._acknowledged.wait(TIMEOUT_S)
        return [message.payload.decode() for message in self.messages if message.topic == topic]

    def get_objects(self, topic_name):
        return [json.loads(payload) for payload in self.get_payloads(f"kiosk/door/{topic_name}")]

    def get_grants(self):
        return self.get_objects("grant")

    def publish(self, topic, payload, retain=False):
        self._client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(TIMEOUT_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()
