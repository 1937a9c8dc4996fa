"""Completions and man pages."""

import subprocess

import pytest


def test_bash_completes_commands_and_flags(keyleash):
    script = keyleash.run("completions", "bash").stdout
    script += """
    COMP_WORDS=(keyleash appr); COMP_CWORD=1; _keyleash keyleash appr keyleash
    echo "${COMPREPLY[@]}"
    COMP_WORDS=(keyleash kill --ag); COMP_CWORD=2; _keyleash keyleash --ag kill
    echo "${COMPREPLY[@]}"
    """
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["approvals approve", "--agent"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_every_command(keyleash, shell):
    assert "revive" in keyleash.run("completions", shell).stdout


def test_every_command_has_a_man_page(keyleash, tmp_path):
    assert ".TH keyleash 1" in keyleash.run("man").stdout
    keyleash.run("man", "--out", str(tmp_path / "man1"))
    assert r"\-\-scope" in (tmp_path / "man1/keyleash-task-start.1").read_text()
