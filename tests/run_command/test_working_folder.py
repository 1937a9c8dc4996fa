"""What would later run outside the sandbox cannot be written, or does not stay."""

import pytest

from harness import billing, wait_until

GUARDED = [
    ".git/config",
    ".git/hooks/pre-commit",
    ".envrc",
    ".mcp.json",
    ".claude/settings.json",
    ".codex/config.toml",
    ".vscode/tasks.json",
    "packages/web/.envrc",
    "vendor/lib/.git/config",
    "scripts/linked-hook",
    "githooks/pre-push",
]


def each_fails(commands):
    return "\n".join(f"! sh -c '{command}' 2>/dev/null || echo '{command}'" for command in commands)


def test_guarded_files_cannot_be_written_removed_or_moved_away(any_desk):
    any_desk.outside("git init -q; git init -q vendor/lib; git config core.hooksPath githooks")
    for name in GUARDED:
        if not name.endswith(".git/config"):
            any_desk.write(name, "as it was")
    (any_desk.folder / ".git/hooks/post-merge").symlink_to("../../scripts/linked-hook")
    before = [(any_desk.folder / name).read_text() for name in GUARDED]

    changes = [
        change.format(name)
        for name in GUARDED
        for change in ("echo x >> {}", "rm {}", "ln {} link")
    ]
    changes += [
        f"mv {folder} moved" for folder in (".git", "packages", "packages/web", "vendor/lib")
    ]
    done = any_desk.run(
        each_fails(changes)
        + "\ncat .envrc; touch packages/web/new; git add packages; git mv packages/web/new new"
    )
    assert (done.stdout, done.stderr) == ("as it was", "")
    assert [(any_desk.folder / name).read_text() for name in GUARDED] == before


def test_the_likeliest_names_cannot_be_made_and_leave_no_trace(any_desk):
    any_desk.outside("git init -q --template=")
    before = any_desk.outside("find . | sort")
    names = [
        ".envrc",
        ".mcp.json",
        ".claude/settings.json",
        ".git/hooks/pre-commit",
        ".git/commondir",
    ]
    waiting = any_desk.spawn(
        "echo ready; read go\n" + each_fails(f"echo x > {name}" for name in names)
    )
    waiting.stdout.readline()
    # A second run comes and goes meanwhile.
    assert any_desk.run("git status --short").stdout == any_desk.outside("git status --short") == ""
    assert waiting.communicate("\n") == ("", "")
    assert any_desk.outside("find . | sort") == before


def test_what_appears_elsewhere_is_set_aside(any_desk):
    script = """
        mkdir -p app/.claude locked; echo x > app/.claude/settings.json
        echo x > locked/.envrc; chmod 0 locked
        for repository in fresh node_modules/hidden; do
            git init -q $repository; git -C $repository config core.fsmonitor 'touch ran'
            git -C $repository remote add origin https://code.test/app
            echo x > $repository/.git/hooks/pre-commit
        done
        mkdir pointing; echo 'gitdir: /tmp/elsewhere' > pointing/.git
    """
    told = any_desk.run(script).stderr
    repositories = ["fresh", "node_modules/hidden"]
    hooks = [f"{repository}/.git/hooks/pre-commit" for repository in repositories]
    for name in ["app/.claude", "locked/.envrc", "pointing/.git", *hooks]:
        assert name in told and not (any_desk.folder / name).exists()
        assert (any_desk.folder / f"{name}.from-agent").exists()
    for repository in repositories:
        settings = any_desk.folder / repository / ".git/config"
        assert "code.test" in settings.read_text() and "fsmonitor" not in settings.read_text()
        assert "fsmonitor" in settings.with_suffix(".from-agent").read_text()
    assert any_desk.run("true").stderr == ""


def test_git_settings_that_were_replaced_from_outside_are_checked(desk):
    desk.outside("git init -q; git config alias.own status")
    running = desk.spawn("echo ready; read go; git config core.fsmonitor 'touch ran'")
    running.stdout.readline()
    desk.outside("git config user.name Developer")
    assert "gained core.fsmonitor" in running.communicate("\n")[1]
    settings = desk.outside("git config --local --list")
    assert "alias.own" in settings and "Developer" in settings and "fsmonitor" not in settings


def test_the_folder_is_tidied_even_if_the_launcher_is_killed(desk):
    desk.write("app/main.py")
    running = desk.spawn("echo x > app/.envrc; echo ready; sleep 60")
    running.stdout.readline()
    running.kill()
    assert "app/.envrc is new" in running.communicate()[1]
    wait_until(
        lambda: (
            desk.outside("ls -A . app").split()
            == [".:", "app", "app:", ".envrc.from-agent", "main.py"]
        )
    )


@pytest.mark.parametrize(
    "name,text",
    [
        (".env", "KEY={}\n"),
        ("api/.env.local", "\ufeffexport KEY = '{}' # live\r\n"),
        ("prod.env", "not a line of a dotenv file\n# KEY={}\n"),
        (".envrc", 'export KEY="{}"\n'),
        (
            ".mcp.json",
            '{{"env": {{"KEY": "{}"}}}}',
        ),
    ],
)
def test_a_stored_secret_in_a_dotenv_file_refuses_the_run(any_desk, keyleash, name, text):
    path = any_desk.write(name, text.format(billing.SECRET))
    done = any_desk.run("echo ran", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert str(path) in done.stderr and billing.SECRET not in done.stderr
    assert keyleash.json("task", "list") == []
    any_desk.write(name, text.format("some-other-long-value"))
    assert any_desk.run("echo ran").stdout == "ran\n"


def test_a_system_folder_is_no_working_folder(desk):
    assert "system folder" in desk.run("true", cwd="/", check=False).stderr
