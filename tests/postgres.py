"""A real PostgreSQL server on loopback, set up as the official image does from its variables."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg

from cluster import find_executable
from servers import wait_for


class Database(NamedTuple):
    address: str
    password: str
    port: int

    def connect(self):
        login = {"user": "reader", "password": self.password, "dbname": "support"}
        return psycopg.connect(host="127.0.0.1", port=self.port, autocommit=True, **login)

    def load(self, table, columns, rows):
        with self.connect() as connection:
            connection.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns})")
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


@contextmanager
def postgres(variables, host, port):
    user, database = variables["POSTGRES_USER"], variables["POSTGRES_DB"]
    # It refuses to run as root, and no other user can enter pytest's folders.
    account = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if account:
            shutil.chown(folder, account)
        Path(folder, "password").write_text(variables["POSTGRES_PASSWORD"])
        env = {"PGPASSWORD": variables["POSTGRES_PASSWORD"], "PGUSER": user, "LC_ALL": "C"}
        env |= {"PGHOST": host, "PGPORT": str(port), "PGDATA": f"{folder}/data"}
        options = {"env": env, "user": account, "cwd": folder}

        def run(name, *arguments):
            return subprocess.run(
                [find_executable(name), *arguments], capture_output=True, **options
            )

        made = run("initdb", f"-U{user}", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "-N")
        assert made.returncode == 0, made.stderr
        log = Path(folder, "log")
        with log.open("w") as output:
            command = [find_executable("postgres"), "-h", host, "-k", folder]
            server = subprocess.Popen(command, stdout=output, stderr=output, **options)
        try:
            wait_for(lambda: server.poll() is not None or run("pg_isready").returncode == 0)
            assert run("createdb", database).returncode == 0, log.read_text()
            yield lambda query: run("psql", "-At", database, "-c", query).stdout.decode().strip()
        finally:
            server.send_signal(2)  # a fast shutdown
            server.wait()
