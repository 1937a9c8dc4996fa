//! Nothing here touches a socket: names and connections are made up and recorded.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use http::Request;
use keyleash_policy::{Authority, Origin};
use parking_lot::Mutex;

use crate::outbound::AddressClass::*;
use crate::outbound::*;

#[derive(Default)]
struct Recording {
    /// One answer for each look-up, in order.
    answers: Mutex<Vec<Vec<IpAddr>>>,
    dialled: Mutex<Vec<String>>,
}

#[async_trait]
impl Network for Recording {
    async fn resolve(&self, _name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self.answers.lock().remove(0))
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Box<dyn Io>> {
        self.dialled.lock().push(address.to_string());
        match address.ip().to_string().as_str() {
            "11.0.0.4" => Err(io::ErrorKind::ConnectionRefused.into()),
            "11.0.0.5" => std::future::pending().await,
            _ => Ok(Box::new(tokio::io::duplex(1).0)),
        }
    }

    fn is_local(&self, address: IpAddr) -> bool {
        ["10.0.0.7", "11.0.0.7"].contains(&address.to_string().as_str())
    }
}

fn recording(answers: &[&[&str]]) -> (Arc<Dialler>, Arc<Recording>) {
    let answers =
        answers.iter().map(|answer| answer.iter().map(|ip| ip.parse().unwrap()).collect()).collect();
    let network = Arc::new(Recording { answers: Mutex::new(answers), ..Default::default() });
    let own = vec!["127.0.0.1:7701".parse().unwrap(), "0.0.0.0:7700".parse().unwrap()];
    (Dialler::with_network(own, network.clone()), network)
}

#[test]
fn addresses_are_classified_in_every_form() {
    let table = [
        (Public, "11.0.0.1 172.32.0.1 100.128.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::1"),
        (
            Loopback,
            "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b::7f00:1 2002:7f00:1::",
        ),
        (
            Private,
            "10.0.0.1 172.16.0.1 172.31.9.9 192.168.1.1 fec0::1 64:ff9b:1::b00:1 2001:0:b00:1::f5ff:fffe",
        ),
        (CarrierNat, "100.64.0.1 100.127.255.255"),
        (UniqueLocal, "fc00::1 fd12:3456::1"),
        (
            Reserved,
            "192.0.2.1 198.18.0.1 203.0.113.1 240.0.0.1 2001:db8::1 100::1 ::11.0.0.1 2001:0:b00:1::f4ff:fffe",
        ),
        (Unspecified, "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0"),
        (Multicast, "224.0.0.1 255.255.255.255 ff02::1"),
        (LinkLocal, "169.254.0.1 fe80::1 febf::1 ::ffff:169.254.1.1"),
        (Metadata, "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 fd00:ec2::254 fd20:ce::254"),
        (
            Metadata,
            "::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe:: 2001:0:b00:1::5601:5601",
        ),
    ];
    for (class, addresses) in table {
        for address in addresses.split(' ') {
            assert_eq!(classify(address.parse().unwrap()), class, "{address}");
        }
    }
}

#[test]
fn own_listeners_are_refused_by_any_of_their_addresses() {
    let (dialler, _) = recording(&[]);
    let check = |address: &str| dialler.check(address.parse().unwrap(), true);
    for own in "127.0.0.1:7701 [::ffff:127.0.0.1]:7701 0.0.0.0:7701 [::]:7701 127.3.3.3:7700 [::1]:7700 \
        10.0.0.7:7700 11.0.0.7:7700 [64:ff9b::b00:7]:7700"
        .split(' ')
    {
        assert_eq!(check(own), Err(OwnListener), "{own}");
    }
    for other in ["127.0.0.1:7702", "10.0.0.7:7701", "10.0.0.8:7700"] {
        assert_eq!(check(other), Ok(()), "{other}");
    }
}

#[tokio::test]
async fn a_name_that_changes_its_answer_is_judged_each_time() {
    let (dialler, network) = recording(&[&["10.0.0.1", "11.0.0.1"], &["10.0.0.1"]]);
    let target = Authority::parse("api.test", 443).unwrap();
    assert!(dialler.dial(&target, false).await.is_ok());
    assert_eq!(dialler.dial(&target, false).await.err(), Some(UpstreamError::AddressNotAllowed(Private)));
    assert_eq!(*network.dialled.lock(), ["11.0.0.1:443"]);
}

#[tokio::test]
async fn an_address_that_refuses_or_hangs_gives_way_to_the_next() {
    let (dialler, network) = recording(&[&["11.0.0.4", "11.0.0.5", "11.0.0.1", "11.0.0.2"]]);
    assert!(dialler.dial(&Authority::parse("api.test", 443).unwrap(), false).await.is_ok());
    assert_eq!(*network.dialled.lock(), ["11.0.0.4:443", "11.0.0.5:443", "11.0.0.1:443"]);
}

#[tokio::test]
async fn every_kind_of_call_passes_the_guard() {
    let private = Route { private: true, ..Route::default() };
    let via =
        |target: &str| Route { connect_to: Some(Authority::parse(target, 0).unwrap()), ..Route::default() };
    for (route, url, answer, class) in [
        (Route::default(), "http://10.0.0.1", "11.0.0.1", Private),
        (Route::default(), "https://localhost", "127.0.0.1", Loopback),
        (private.clone(), "https://api.test", "169.254.169.254", Metadata),
        (private, "http://[fe80::1]", "11.0.0.1", LinkLocal),
        (via("169.254.169.254:80"), "http://api.test", "11.0.0.1", Metadata),
        (via("127.0.0.1:7701"), "http://api.test", "11.0.0.1", OwnListener),
    ] {
        let (dialler, network) = recording(&[&[answer], &[answer]]);
        let upstream = Upstream::new(dialler, route).unwrap();
        let upgrade = Request::get("/").header("upgrade", "websocket").body(Body::empty()).unwrap();
        let refused = Some(UpstreamError::AddressNotAllowed(class));
        assert_eq!(upstream.send(&Origin::split_url(url).unwrap().0, upgrade).await.err(), refused);
        assert_eq!(upstream.fetch(Request::get(url).body("".into()).unwrap()).await.err(), refused);
        assert!(network.dialled.lock().is_empty());
    }
}

#[tokio::test]
async fn the_guard_holds_behind_a_parent_proxy() {
    let policy =
        "version = 1\n[server.parent_proxy]\nurl = \"http://10.0.0.9:3128\"\ndirect = [\"*.corp.test\"]";
    let settings = keyleash_policy::Policy::parse(policy).unwrap().server().parent_proxy.clone().unwrap();
    for (host, answer, dialled) in [
        ("api.test", &["11.0.0.1"][..], &["10.0.0.9:3128"][..]),
        ("api.test", &[], &["10.0.0.9:3128"]),
        ("api.test", &["11.0.0.1", "169.254.169.254"], &[]),
        ("10.0.0.1", &[], &[]),
        ("api.corp.test", &["11.0.0.1"], &["11.0.0.1:443"]),
        ("notcorp.test", &["11.0.0.1"], &["10.0.0.9:3128"]),
    ] {
        let (_, network) = recording(&[answer]);
        let dialler =
            Dialler::with_parent(Some(Parent::new(settings.clone(), |_| None)), Vec::new(), network.clone());
        let refused = dialler.dial(&Authority::parse(host, 443).unwrap(), false).await.err();
        assert_eq!(
            matches!(refused, Some(UpstreamError::AddressNotAllowed(_))),
            dialled.is_empty(),
            "{host}"
        );
        assert_eq!(*network.dialled.lock(), dialled, "{host}");
    }
}
