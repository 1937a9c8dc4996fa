"""From inside, as root and as an ordinary user, nothing but the relay is in reach."""

import json
import os
import socket
import uuid

import pytest

from harness import billing
from harness.waiting import free_port
from run_command.launching import CURL, INVOICE, Listener, status_of

VISIT = """
import json, socket, sys
for address in json.loads(sys.argv[1]):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as visitor:
        print(visitor.connect_ex(address if isinstance(address, str) else tuple(address)) == 0)
"""
GREET = """
import socket, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    print("listening", flush=True)
    for _ in range(5):
        listener.accept()[0].sendall(b"hello")
"""


def reached(desk, addresses, *flags, sandboxed=True):
    command = ["python3", "-c", VISIT, json.dumps(addresses)]
    done = desk.call(desk.launch(*command, flags=flags) if sandboxed else command)
    return [line == "True" for line in done.stdout.split()]


def port_of(url):
    return int(url.rpartition(":")[2])


def test_no_listener_of_the_host_is_in_reach(any_desk, keyleash, api):
    with (
        Listener() as off_list,
        Listener(socket.AF_UNIX, f"\0keyleash-test-{uuid.uuid4()}") as abstract,
        Listener(socket.AF_UNIX, str(any_desk.place / "agent.sock")) as beside,
        Listener(socket.AF_UNIX, str(any_desk.folder / "docker.sock")) as within,
    ):
        ports = [
            off_list.address[1],
            api.port,
            port_of(keyleash.console),
            port_of(keyleash.gateway),
        ]
        addresses = [["127.0.0.1", port] for port in ports]
        addresses += [abstract.address.decode(), beside.address, within.address]
        assert reached(any_desk, addresses) == [False] * 7
        assert [it.visits for it in (off_list, abstract, beside, within)] == [0] * 4
        assert reached(any_desk, addresses, sandboxed=False) == [True] * 7


def test_the_relay_is_no_way_to_them_either(any_desk, keyleash):
    with Listener() as off_list:
        urls = [f"{keyleash.console}/healthz", f"https://127.0.0.1:{off_list.address[1]}/"]
        script = [status_of(url, "--noproxy ''") for url in urls]
        script += [
            status_of(f"$KEYLEASH_RELAY{path}", "-d x")
            for path in ("/oauth/token", "/v1/self/ports")
        ]
        assert any_desk.run("\n".join(script)).stdout.split() == ["403", "403", "404", "404"]
        assert off_list.visits == 0


def test_a_neighbour_is_out_of_reach_but_own_loopback_works(any_desk):
    port = free_port()
    any_desk.write("greet.py", GREET)
    any_desk.write("visit.py", VISIT)
    visit = f"python3 visit.py '[[\"127.0.0.1\", {port}]]'"
    neighbour = any_desk.spawn(f"python3 greet.py {port} & read go; {visit}")
    assert neighbour.stdout.readline() == "listening\n"
    assert any_desk.run(visit).stdout == "False\n"
    assert neighbour.communicate("\n")[0] == "True\n"


def test_there_is_only_loopback_and_only_granted_names(any_desk):
    script = """
        tail -n +3 /proc/net/dev | cut -d: -f1
        getent ahostsv4 billing.test | head -1 | cut -d' ' -f1
        getent hosts off-list.test || echo unknown
        python3 -c 'import socket; socket.socket(socket.AF_VSOCK)' 2>&1 | grep -o 'not implemented'
    """
    done = any_desk.run(script)
    assert done.stdout.split() == ["lo", "127.0.0.2", "unknown", "not", "implemented"]
    assert "did not resolve: off-list.test" in done.stderr


def test_no_secret_is_in_files_environment_or_proc(any_desk, keyleash):
    canary = f"canary-{uuid.uuid4()}"
    for name in (
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".netrc",
        "notes.txt",
        "project/ci/.aws/config",
    ):
        any_desk.write(f"../{name}", canary)
    kept_open = os.open(any_desk.home / "notes.txt", os.O_RDONLY)
    script = f"""
        {CURL} {INVOICE}; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || :
        cat /proc/[0-9]*/fd/{kept_open} /etc/shadow || :
        find $HOME /tmp /var /run {keyleash.home} \
            -xdev -type f ! -name keyleash -exec cat {{}} + || :
    """
    env = {"AWS_SECRET_ACCESS_KEY": canary, "BILLING_API_KEY": canary, "SSH_AUTH_SOCK": canary}
    seen = any_desk.run(script, env=env, pass_fds=[kept_open], errors="replace").stdout
    os.close(kept_open)

    assert '{"ok": true}' in seen and "BILLING_API_KEY=keyleash-placeholder-billing" in seen
    master_key = (keyleash.home / "master.key").read_text().strip()
    agent_secret = any_desk.env.get("KEYLEASH_AGENT_SECRET", canary)
    jwt_start = keyleash.task("support").token.split(".")[0]
    for secret in (
        canary,
        billing.SECRET,
        keyleash.admin_key,
        master_key,
        agent_secret,
        jwt_start,
        "root:",
    ):
        assert secret not in seen


def test_it_has_its_own_processes_and_no_privilege(any_desk):
    script = """
        echo /proc/[0-9]*; grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status | cut -f2
        for path in /usr/new /etc/new /new /run/keyleash/ca.pem /run/keyleash/bin/keyleash; do
            ! touch $path 2>/dev/null || echo $path
        done
        ! unshare --user true 2>/dev/null || echo user namespace
        touch $HOME/new /tmp/new new
    """
    none = "0" * 16
    assert any_desk.run(script).stdout.split() == ["/proc/1", "/proc/2", none, none, "1"]
    assert (any_desk.folder / "new").exists() and not (any_desk.home / "new").exists()
    assert any_desk.run("ls -A /tmp/new $HOME/new 2>/dev/null || echo fresh").stdout == "fresh\n"


def test_a_home_in_the_working_folder_keeps_its_secrets(any_desk):
    home = any_desk.home
    for name in (".ssh/id_ed25519", ".config/gcloud/key", ".bashrc"):
        any_desk.write(f"../{name}", "canary")
    idle = {"KEYLEASH_HOME": str(home / "deep/keys")}
    any_desk.call([any_desk.binary, "init"], env=idle)
    if "KEYLEASH_HOME" in any_desk.env:
        any_desk.go_remote()
    script = """
        cat .ssh/* .config/*/* .bashrc deep/keys/* 2>/dev/null || :
        for change in 'mv deep moved' 'rm -r deep/keys' 'touch deep/keys/new' 'rm .bashrc'; do
            ! $change 2>/dev/null || echo $change
        done
        touch notes deep/notes; echo 'echo hello' > .zshenv
    """
    assert any_desk.run(script, cwd=home, env=idle).stdout == ""
    assert (home / "deep/notes").exists() and (home / ".zshenv.from-agent").exists()


def test_a_policy_file_in_the_working_folder_is_absent(desk, keyleash):
    keyleash.stop()
    policy = desk.write("conf/policy.toml", keyleash.policy_file.read_text())
    try:
        desk.run("true", "--config", policy)
        # The running gateway says which file it reads.
        running = desk.spawn("wc -c < conf/policy.toml; ! mv conf old 2>/dev/null; sleep 60")
        assert running.stdout.readline() == "0\n"
        desk.write("conf/saved", policy.read_text()).replace(policy)
        assert "was replaced" in running.communicate()[1] and running.returncode == 137
    finally:
        keyleash.run("stop")


def test_the_sandbox_table_adds_paths_and_variables(any_desk, serve):
    serve("""
        [agents.support.sandbox]
        read = ["~/data", "docs", "~/missing"]
        write = ["~/cache"]
        hide = ["private.txt"]
        env = ["BUILD_*", "KEYLEASH_AGENT_SECRET", "BILLING_API_KEY"]
        set = { STAGE = "test" }
    """)
    for name in ("../data/a", "../cache/b", "docs/c", "private.txt"):
        any_desk.write(name, name[-1])
    script = """
        cat ~/data/a ~/cache/b docs/c private.txt; touch ~/cache/new
        ! touch ~/data/new 2>/dev/null && ! touch docs/new 2>/dev/null
        echo " $BUILD_ID $STAGE $OTHER$KEYLEASH_AGENT_SECRET$BILLING_API_KEY"
    """
    done = any_desk.run(script, env={"BUILD_ID": "7", "OTHER": "x", "BILLING_API_KEY": "real"})
    assert done.stdout == "abc 7 test keyleash-placeholder-billing\n"
    assert (any_desk.home / "cache/new").exists()


def test_the_sandbox_table_cannot_show_the_keyleash_home(desk, keyleash, serve):
    serve(f'[agents.support.sandbox]\nread = ["{keyleash.home}/master.key"]')
    assert "Keyleash's own" in desk.run("true", check=False).stderr
    serve(f'[agents.support.sandbox]\nread = ["{keyleash.folder}"]')
    assert (
        desk.run(f"ls {keyleash.folder}/serve.log; ls -A {keyleash.home}").stdout.count("\n") == 1
    )


@pytest.mark.parametrize(
    "limit,script",
    [
        ('memory = "64MiB"', "python3 -c 'import time; x = b\"x\" * (96 << 20); time.sleep(60)'"),
        ('cpu_time = "1s"', "timeout 60 sh -c 'while :; do :; done'"),
        ("processes = 8", "for n in $(seq 12); do sleep 60 & done; wait"),
    ],
    ids=["memory", "cpu_time", "processes"],
)
def test_a_limit_stops_the_command(any_desk, serve, limit, script):
    serve(f"[agents.support.sandbox]\n{limit}")
    assert any_desk.run("sleep 0.2; echo within").stdout == "within\n"
    done = any_desk.run(script, check=False)
    assert done.returncode == 137 and f"`{limit.split()[0]}` limit" in done.stderr


def test_a_published_port_is_on_record(any_desk, keyleash):
    port = free_port()
    any_desk.write("greet.py", GREET)
    server = any_desk.spawn(f"python3 greet.py {port}", f"--publish={port}")
    assert server.stdout.readline() == "listening\n"
    for _ in range(3):
        with socket.create_connection(("127.0.0.1", port)) as visitor:
            assert visitor.recv(10) == b"hello"
    assert keyleash.recorded(kind="port", usage="publish", port=port, agent="support")


def test_only_a_listed_port_is_forwarded(any_desk, keyleash, serve):
    with Listener() as database:
        port, console = database.address[1], port_of(keyleash.console)
        refused = any_desk.run("echo ran", f"--forward={port}", check=False)
        assert refused.stdout == "" and "[agents.support.sandbox]" in refused.stderr

        serve(f"[agents.support.sandbox]\nforward = [{port}, {console}]")
        assert reached(any_desk, [database.address]) == [False]
        connection = f'socket.create_connection(("localhost", {port}))'
        read = f"python3 -c 'import socket; print({connection}.recv(5))'"
        assert any_desk.run(read, f"--forward={port}").stdout == "b'hello'\n"
        assert "Keyleash's own" in any_desk.run("true", f"--forward={console}", check=False).stderr
    records = keyleash.recorded(3, kind="port", usage="forward")
    assert [record["decision"] for record in records] == ["deny", "allow", "deny"]


def test_without_bubblewrap_it_refuses_with_the_cure(desk):
    planted = desk.write("bin/bwrap", "#!/bin/sh\ntouch ran\n", 0o755)
    done = desk.call(desk.launch("/bin/true"), env={"PATH": str(planted.parent)}, check=False)
    assert done.returncode == 1 and "apt install bubblewrap" in done.stderr
    assert not (desk.folder / "ran").exists()

    broken = desk.write(
        "../bin/bwrap", "#!/bin/sh\necho 'bwrap: no permission' >&2; exit 1\n", 0o755
    )
    done = desk.call(desk.launch("/bin/true"), env={"PATH": str(broken.parent)}, check=False)
    assert "bwrap: no permission" in done.stderr and "user namespaces" in done.stderr
    assert desk.keyleash.json("task", "list") == []


def test_a_secret_s_own_file_is_absent(desk, serve):
    key_file = desk.write("keys/vendor.txt", "canary-in-a-file", 0o600)
    assert desk.run("cat keys/vendor.txt").stdout == "canary-in-a-file"
    serve(f'[secrets.vendor]\nfile = "{key_file}"\n')
    assert desk.run("cat keys/vendor.txt").stdout == ""
