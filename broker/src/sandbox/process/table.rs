//! What `/proc` says of a process's descendants. Where there is no `/proc`, it has none.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy)]
pub struct Process {
    pub id: u32,
    parent: u32,
    pub threads: u64,
    /// Its own clock ticks.
    pub ticks: u64,
    /// Those of the children that it has waited for.
    pub reaped_ticks: u64,
}

impl Process {
    pub fn read(id: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The name is the process's own choice and may hold anything, so fields count from its end.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            id,
            parent: field(4)?.try_into().ok()?,
            ticks: field(14)? + field(15)?,
            reaped_ticks: field(16)? + field(17)?,
            threads: field(20)?,
        })
    }

    /// In bytes, without the files that it maps, which the kernel can drop at will.
    pub fn memory(&self) -> u64 {
        let status = fs::read(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let kilobytes = |line: &str| {
            let (name, size) = line.split_once(':')?;
            ["RssAnon", "RssShmem", "VmSwap"].contains(&name).then_some(())?;
            size.trim_end_matches("kB").trim().parse::<u64>().ok()
        };
        String::from_utf8_lossy(&status).lines().filter_map(kilobytes).sum::<u64>() << 10
    }
}

pub fn descendants(ancestor: u32) -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
    for process in entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = Vec::new();
    let mut parents = vec![ancestor];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.id);
            found.push(child);
        }
    }
    found
}

/// Whether a descendant of `ancestor` holds the TCP connection between these addresses.
pub fn family_connected(ancestor: u32, from: SocketAddr, to: SocketAddr) -> bool {
    let as_ipv6 = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    let Some(socket) =
        socket_name("tcp", from, to).or_else(|| socket_name("tcp6", as_ipv6(from), as_ipv6(to)))
    else {
        return false;
    };
    descendants(ancestor).iter().any(|process| {
        let mut files = fs::read_dir(format!("/proc/{}/fd", process.id)).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == socket.as_str()))
    })
}

fn socket_name(table: &str, from: SocketAddr, to: SocketAddr) -> Option<String> {
    const INODE_COLUMN: usize = 9;
    let ends = format!(" {} {} ", kernel_spelling(from), kernel_spelling(to));
    let table = fs::read_to_string(format!("/proc/net/{table}")).ok()?;
    let inode = table.lines().find(|row| row.contains(&ends))?.split_whitespace().nth(INODE_COLUMN)?;
    Some(format!("socket:[{inode}]"))
}

fn kernel_spelling(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}
