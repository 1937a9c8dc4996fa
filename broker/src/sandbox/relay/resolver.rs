//! The sandbox's name server. It answers granted names with the relay's address and asks nobody else, so
//! a look-up carries nothing out.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use keyleash_sdk::ServiceInfo;
use parking_lot::Mutex;
use tokio::net::UdpSocket;

use crate::sandbox::tasks::keep_trying;

/// Where granted names lead. Not 127.0.0.1, whose ports belong to the command.
pub const NAMED_HOSTS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const MAX_REMEMBERED: usize = 10;
const HEADER: usize = 12;
const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];

#[derive(Default)]
pub struct GrantedNames {
    /// Names, and patterns such as `*.example.test`.
    hosts: BTreeSet<String>,
    pub ports: BTreeSet<u16>,
    unknown: Mutex<BTreeSet<String>>,
}

impl GrantedNames {
    pub fn of(services: &[ServiceInfo]) -> Self {
        let mut names = Self::default();
        for origin in services.iter().flat_map(|service| service.origins.iter().chain(&service.patterns)) {
            let authority = origin.split_once("://").and_then(|(_, authority)| authority.rsplit_once(':'));
            if let Some((host, port)) = authority {
                names.hosts.insert(host.to_owned());
                names.ports.extend(port.parse::<u16>());
            }
        }
        names
    }

    /// The first few names that were asked for in vain.
    pub fn unknown(&self) -> BTreeSet<String> {
        self.unknown.lock().clone()
    }

    pub async fn serve(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; 512];
        loop {
            keep_trying(|| socket.readable()).await;
            if let Ok((length, client)) = socket.try_recv_from(&mut query)
                && let Some(answer) = query.get(..length).and_then(|query| self.answer(query))
            {
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }

    /// The reply to one query, as RFC 1035 lays it out.
    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, name_length) = read_name(query.get(HEADER..)?)?;
        let question = query.get(HEADER..HEADER + name_length + TYPE_A_CLASS_IN.len())?;
        let granted = self.is_granted(&name);
        let has_address = granted && question.ends_with(&TYPE_A_CLASS_IN);
        let mut unknown = self.unknown.lock();
        if !granted && unknown.len() < MAX_REMEMBERED {
            unknown.insert(name);
        }

        let no_such_name = if granted { 0 } else { 3 };
        let flags_and_counts = [0x85, 0x80 | no_such_name, 0, 1, 0, u8::from(has_address), 0, 0, 0, 0];
        let mut answer = [query.get(..2)?, &flags_and_counts, question].concat();
        if has_address {
            let (name_in_question, for_a_minute, length) = ([0xc0, HEADER as u8], [0, 0, 0, 60], [0, 4]);
            let address = NAMED_HOSTS.octets();
            answer
                .extend([&name_in_question[..], &TYPE_A_CLASS_IN, &for_a_minute, &length, &address].concat());
        }
        Some(answer)
    }

    fn is_granted(&self, name: &str) -> bool {
        let covers = |host: &String| host.strip_prefix('*').is_some_and(|suffix| name.ends_with(suffix));
        self.hosts.contains(name) || self.hosts.iter().any(covers)
    }
}

/// A name in lower case, and how many bytes it took.
fn read_name(bytes: &[u8]) -> Option<(String, usize)> {
    let mut labels = Vec::new();
    let mut rest = bytes;
    loop {
        let (&length, after) = rest.split_first()?;
        let (label, after) = after.split_at_checked(length.into())?;
        rest = after;
        if label.is_empty() {
            return Some((labels.join("."), bytes.len() - rest.len()));
        }
        labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
    }
}

#[cfg(test)]
#[path = "resolver_tests.rs"]
mod tests;
