"""What all sessions share: the catalog, users, and locks."""

import base64
import itertools
import secrets
import threading
import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from fakesnow.server import shared_fs

from tests.stand_ins.snowflake import functions
from tests.stand_ins.snowflake.refusals import cancelled, refusal

WAREHOUSES = ["FERRY_WH"]  # the first is every user's default


class Account:
    def __init__(self, user, password, database):
        self.fakesnow = shared_fs
        self.fakesnow.duck_conn.execute("SET threads = 1")
        functions.install(self.fakesnow.duck_conn)
        self.fakesnow.connect(database, "PUBLIC").close()
        self.schemas = {(database, "PUBLIC")}
        self.tables = {}
        self.stages = {}
        self.users = {user.upper(): {"PASSWORD": password}}
        self.roles = {"SYSADMIN", "PUBLIC"}
        self.sessions = {}
        self.ids = itertools.count(1)
        self.defining = threading.RLock()
        self._lock_holders = {}
        self._locks_changed = threading.Condition()

    def admits(self, login):
        user = self.users.get(login.get("LOGIN_NAME", "").upper(), {})
        method = (login.get("AUTHENTICATOR") or "SNOWFLAKE").upper()
        if method == "SNOWFLAKE_JWT":
            return "RSA_PUBLIC_KEY" in user and _signed(login["TOKEN"], user["RSA_PUBLIC_KEY"])
        if method == "PROGRAMMATIC_ACCESS_TOKEN":
            return login["TOKEN"] == user.get("TOKEN")
        return method == "SNOWFLAKE" and login.get("PASSWORD", "") in (user.get("PASSWORD"), user.get("TOKEN"))

    def issue_token(self, user):
        self.users[user]["TOKEN"] = secrets.token_urlsafe()
        return self.users[user]["TOKEN"]

    def lock(self, session, path):
        deadline = time.monotonic() + int(session.parameters["LOCK_TIMEOUT"])
        with self._locks_changed:
            while (holder := self._lock_holders.setdefault(path, session)) is not session:
                if session.cancelled.is_set():
                    raise cancelled()
                if holder.abort_if_abandoned():
                    continue
                if time.monotonic() >= deadline:
                    message = f"Statement has locked table '{path[2]}' and this lock has not yet been released."
                    raise refusal(625, "57014", message)
                self._locks_changed.wait(0.05)

    def unlock(self, session):
        with self._locks_changed:
            self._lock_holders = {path: holder for path, holder in self._lock_holders.items() if holder is not session}
            self._locks_changed.notify_all()


def _signed(token, public_key):
    message, _, signature = token.rpartition(".")
    key = serialization.load_der_public_key(base64.b64decode(public_key))
    try:
        key.verify(base64.urlsafe_b64decode(signature + "=="), message.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        return False
    return True
