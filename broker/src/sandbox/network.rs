//! The ways in and out of a sandbox's network, which holds only loopback.
//!
//! The keeper makes each socket in there and hands it over, and the launcher binds it. The launcher owns
//! the sandbox's user namespace, so it may bind port 443 while nothing inside has any privilege.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use keyleash_sdk::{Port, PortUse};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{mpsc, oneshot};

use super::channel::Channel;
use super::process::keeper::{Order, Report};
use super::relay::{GrantedNames, NAMED_HOSTS, Relay};
use super::tasks::Tasks;
use super::{Job, Lease};

const RELAY_PORT: u16 = 7709;
const DNS_PORT: u16 = 53;
const BACKLOG: u32 = 1024;

/// A visitor to a published port waits on this for a socket inside the sandbox.
pub type SocketWish = oneshot::Sender<OwnedFd>;

pub struct Network<'a> {
    pub keeper: &'a mut Channel,
    pub tasks: &'a Tasks,
}

impl Network<'_> {
    /// Returns the relay's address.
    pub async fn open_relay(&mut self, relay: &Arc<Relay>, names: &Arc<GrantedNames>) -> Result<SocketAddr> {
        #[cfg(target_os = "linux")]
        self.assign_address().await?;
        let address = on_loopback(RELAY_PORT);
        relay.serve(self.listen(address).await?);
        for &port in &names.ports {
            relay.serve_by_name(self.listen((NAMED_HOSTS, port).into()).await?);
        }
        let socket = self.socket(Order::MakeUdpSocket).await?;
        rustix::net::bind(&socket, &on_loopback(DNS_PORT))
            .context("cannot start the sandbox's name server")?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        self.tasks.spawn(Arc::clone(names).serve(UdpSocket::from_std(socket.into())?));
        Ok(address)
    }

    /// No port opens before the gateway has agreed and recorded it.
    pub async fn open_ports(
        &mut self,
        lease: &Lease,
        job: &Job,
        wishes: &mpsc::Sender<SocketWish>,
    ) -> Result<()> {
        for &port in &job.forward {
            lease.gateway.open_port(&lease.token(), &Port { port, usage: PortUse::Forward }).await?;
            self.tasks.serve(self.listen(on_loopback(port)).await?, move |inside| async move {
                join(inside, TcpStream::connect(on_loopback(port)).await?).await
            });
        }
        for &port in &job.publish {
            let listener = TcpListener::bind(on_loopback(port))
                .await
                .with_context(|| format!("cannot publish port {port}"))?;
            lease.gateway.open_port(&lease.token(), &Port { port, usage: PortUse::Publish }).await?;
            let wishes = wishes.clone();
            self.tasks.serve(listener, move |outside| visit(outside, port, wishes.clone()));
        }
        Ok(())
    }

    /// With no address but 127.0.0.1, glibc takes IPv4 to be off, and some clients' look-ups find nothing.
    #[cfg(target_os = "linux")]
    async fn assign_address(&mut self) -> Result<()> {
        use rustix::net::netlink::SocketAddrNetlink;
        const RTM_NEWADDR: u16 = 20;
        const REQUEST_AND_CREATE: u16 = 0x401;
        const IFA_LOCAL: u16 = 2;
        let (length, loopback, ipv4_prefix_flags_scope) = (32u32, 1u32, [2, 32, 0, 254]);
        let header = [
            &length.to_ne_bytes()[..],
            &RTM_NEWADDR.to_ne_bytes(),
            &REQUEST_AND_CREATE.to_ne_bytes(),
            &[0; 8],
        ];
        let interface = [&ipv4_prefix_flags_scope[..], &loopback.to_ne_bytes()];
        let attribute = [&8u16.to_ne_bytes()[..], &IFA_LOCAL.to_ne_bytes(), &NAMED_HOSTS.octets()];
        let message = [header.concat(), interface.concat(), attribute.concat()].concat();
        let socket = self.socket(Order::MakeNetlinkSocket).await?;
        rustix::net::sendto(
            socket,
            &message,
            rustix::net::SendFlags::empty(),
            &SocketAddrNetlink::new(0, 0),
        )?;
        Ok(())
    }

    async fn listen(&mut self, address: SocketAddr) -> Result<TcpListener> {
        let socket = tcp(self.socket(Order::MakeTcpSocket).await?)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address} in the sandbox"))?;
        Ok(socket.listen(BACKLOG)?)
    }

    async fn socket(&mut self, order: Order) -> Result<OwnedFd> {
        self.keeper.send(&order, &[]).await?;
        let Some(Report::Socket) = self.keeper.receive().await? else { bail!("the sandbox has gone") };
        Ok(self.keeper.take_file()?)
    }
}

async fn visit(outside: TcpStream, port: u16, wishes: mpsc::Sender<SocketWish>) -> Result<()> {
    let (wish, socket) = oneshot::channel();
    wishes.send(wish).await?;
    join(outside, tcp(socket.await?)?.connect(on_loopback(port)).await?).await
}

async fn join(mut accepted: TcpStream, mut dialled: TcpStream) -> Result<()> {
    dialled.set_nodelay(true)?;
    copy_bidirectional(&mut accepted, &mut dialled).await?;
    Ok(())
}

fn tcp(socket: OwnedFd) -> Result<TcpSocket> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}

pub fn on_loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
