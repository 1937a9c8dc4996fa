//! Compiles `[notify.NAME]`.

use std::collections::BTreeMap;

use super::Report;
use crate::grant::is_name;
use crate::problem::Fault;
use crate::settings::{ChannelTable, ChannelType, SecretName};
use crate::spanned::Spanned;
use crate::{Authority, Channel, ChannelKind, Origin, Policy, Scheme, Slack};

const SLACK_API: &str = "https://slack.com/api";
const LONGEST_TOPIC: usize = 64;

struct Loader<'a, 's> {
    policy: &'a Policy,
    name: &'a Spanned<String>,
    report: &'a mut Report<'s>,
}

pub(super) fn load(
    policy: &Policy,
    name: &Spanned<String>,
    mut table: ChannelTable,
    report: &mut Report<'_>,
) -> Channel {
    let mut loader = Loader { policy, name, report };
    let kind = loader.kind(&mut table);
    loader.refuse_leftovers(&table, &kind);
    let usual_url =
        matches!(kind, ChannelKind::Slack(_)).then(|| Spanned::new(name.span(), SLACK_API.to_owned()));
    let url = loader.required("url", table.url.or(usual_url));
    let origin = url.as_ref().and_then(|url| report.check(url, origin_of(url.get_ref())));
    let port = origin.as_ref().map_or(443, |origin| origin.authority.port);
    let connect_to = table
        .connect_to
        .and_then(|text| report.check(&text, Authority::parse(text.get_ref(), port).map_err(Fault::new)));
    let channel = Channel {
        name: report.name(name),
        url: url.map(Spanned::into_inner).unwrap_or_default(),
        connect_to,
        private: table.private,
        ca_file: table.ca_file,
        kind,
    };
    if origin.is_some_and(|origin| is_exposed(&channel, &origin)) {
        report.error(
            name,
            Fault::new("its messages would cross the network in the clear").help("use https://"),
        );
    }
    channel
}

impl Loader<'_, '_> {
    /// Takes the keys of its type out of `table`.
    fn kind(&mut self, table: &mut ChannelTable) -> ChannelKind {
        match table.kind {
            ChannelType::Slack => ChannelKind::Slack(self.slack(table)),
            ChannelType::Ntfy => {
                let topic = self.required("topic", table.topic.take());
                ChannelKind::Ntfy {
                    topic: topic.map(|topic| self.topic(topic)).unwrap_or_default(),
                    token_secret: self.secret(table.token.take()),
                }
            }
            ChannelType::Webhook => {
                let key = self.required("key", table.key.take());
                ChannelKind::Webhook { key_secret: self.secret(key).unwrap_or_default() }
            }
        }
    }

    fn slack(&mut self, table: &mut ChannelTable) -> Slack {
        let bot_token = self.required("bot_token", table.bot_token.take());
        if table.app_token.is_some() != table.users.is_some() {
            self.report.error(self.name, Fault::new("buttons need both `app_token` and `users`"));
        }
        let mut users = BTreeMap::new();
        for (member, user) in table.users.take().map(Spanned::into_inner).unwrap_or_default() {
            if !is_member_id(member.get_ref()) {
                let fault =
                    Fault::new(format!("`{}` is not a Slack member id", member.get_ref().escape_debug()));
                self.report.error(
                    &member,
                    fault.help("copy it from the member's profile, as in U024BE7LH = \"approver\""),
                );
            }
            users.insert(member.into_inner(), user);
        }
        Slack {
            channel: self
                .required("channel", table.channel.take())
                .map(Spanned::into_inner)
                .unwrap_or_default(),
            bot_secret: self.secret(bot_token).unwrap_or_default(),
            app_secret: self.secret(table.app_token.take()),
            users,
        }
    }

    fn topic(&mut self, topic: Spanned<String>) -> String {
        let text = topic.get_ref();
        if !is_name(text) || text.contains('.') || text.len() > LONGEST_TOPIC {
            self.report.error(
                &topic,
                Fault::new(format!("a topic is up to {LONGEST_TOPIC} ASCII letters, digits, `_` and `-`")),
            );
        }
        topic.into_inner()
    }

    fn secret(&mut self, key: Option<Spanned<SecretName>>) -> Option<String> {
        let key = key?;
        let secret = &key.get_ref().secret;
        if !is_name(secret) {
            let fault = Fault::new("`secret` is the name of a secret");
            self.report.error(&key, fault.help("store the value with `keyleash secret set NAME`"));
        }
        // An agent that can call with a channel's token can rewrite the message that an approver reads.
        let mut services = self.policy.services.iter();
        if let Some(service) = services.find(|service| service.secrets().any(|used| used == secret)) {
            let fault = Fault::new(format!("agents use this secret through the service `{}`", service.name));
            self.report.error(&key, fault.help("give the channel a token of its own"));
        }
        Some(key.into_inner().secret)
    }

    fn required<T>(&mut self, key: &str, value: Option<T>) -> Option<T> {
        self.report.check(self.name, value.ok_or_else(|| Fault::new(format!("missing key `{key}`"))))
    }

    fn refuse_leftovers(&mut self, table: &ChannelTable, kind: &ChannelKind) {
        let leftovers = [
            ("channel", table.channel.as_ref().map(Spanned::span)),
            ("bot_token", table.bot_token.as_ref().map(Spanned::span)),
            ("app_token", table.app_token.as_ref().map(Spanned::span)),
            ("users", table.users.as_ref().map(Spanned::span)),
            ("topic", table.topic.as_ref().map(Spanned::span)),
            ("token", table.token.as_ref().map(Spanned::span)),
            ("key", table.key.as_ref().map(Spanned::span)),
        ];
        for (key, span) in leftovers {
            if let Some(span) = span {
                let fault = Fault::new(format!("a channel of type `{}` has no key `{key}`", kind.name()));
                self.report.error(&Spanned::new(span, ()), fault);
            }
        }
    }
}

fn origin_of(url: &str) -> Result<Origin, Fault> {
    let (origin, _) = Origin::split_url(url).map_err(Fault::new)?;
    url.parse::<http::Uri>().map_err(|error| Fault::new(format!("this is not a URL: {error}")))?;
    Ok(origin)
}

/// Plain HTTP is for loopback or, when no token travels, for a network that the policy calls private.
fn is_exposed(channel: &Channel, origin: &Origin) -> bool {
    let sends_token =
        !matches!(channel.kind, ChannelKind::Webhook { .. } | ChannelKind::Ntfy { token_secret: None, .. });
    let is_local = channel.connect_to.as_ref().unwrap_or(&origin.authority).host.is_loopback();
    origin.scheme == Scheme::Http && !is_local && (sends_token || !channel.private)
}

fn is_member_id(text: &str) -> bool {
    let is_id = |id: &str, starts: [char; 2]| {
        id.starts_with(starts) && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
    };
    match text.split_once('/') {
        Some((workspace, member)) => is_id(workspace, ['T', 'E']) && is_id(member, ['U', 'W']),
        None => is_id(text, ['U', 'W']),
    }
}
