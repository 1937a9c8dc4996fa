from harness import billing

SLACK = 'type = "slack"\nchannel = "#a"\nbot_token = { secret = "bot" }\n'
HOOK = 'type = "webhook"\nurl = "https://hooks.test"\nkey = { secret = "key" }\n'
NTFY = 'type = "ntfy"\nurl = "https://ntfy.test"\ntopic = "asks"\n'
APP = 'app_token = { secret = "app" }\n'


def test_mistakes_are_named_with_their_line(keyleash, api):
    for keys, cause in [
        ('type = "slak"', "did you mean `slack`"),
        (HOOK + 'topik = "a"', "unknown key `topik`"),
        (HOOK + 'topic = "a"', "`webhook` has no key `topic`"),
        ('type = "webhook"\nurl = "https://hooks.test"', "missing key `key`"),
        ('type = "ntfy"\ntopic = "a"', "missing key `url`"),
        (NTFY.replace("asks", "a/b"), "a topic is"),
        (HOOK.replace("https", "http"), "in the clear"),
        (SLACK + 'url = "http://slack.test"\nprivate = true', "in the clear"),
        (HOOK.replace("https://", ""), "starts with https://"),
        (HOOK.replace("hooks.test", "hooks.test/a b"), "not a URL"),
        (HOOK + 'ca_file = "absent.pem"', "absent.pem"),
        (SLACK.replace('{ secret = "bot" }', '"xoxb-1"'), '{ secret = "NAME" }'),
        (SLACK.replace('"bot"', '"billing-key"'), "agents use this secret"),
        (SLACK + APP, "both `app_token` and `users`"),
        (SLACK + APP + 'users = { approver = "U0A" }', "not a Slack member id"),
        (HOOK + '[[approvals.rules]]\nfor = ["*"]\nnotify = ["maim"]', "did you mean `main`"),
    ]:
        keyleash.write_policy(f"{billing.policy(api)}\n[notify.main]\n{keys}")
        assert cause in keyleash.fails("check"), keys


def test_each_type_loads(keyleash):
    tables = {"a": SLACK, "b": HOOK, "c": NTFY, "d": SLACK + APP + 'users = { U0A = "approver" }\n'}
    keyleash.write_policy("".join(f"[notify.{name}]\n{keys}" for name, keys in tables.items()))
    keyleash.run("check")
