//! Checks that each DNS zone has a socket and can answer.

use crate::catalog::ZoneStatus;
use crate::config::{Protocol, Socket};
use crate::daemon::doctor::{Level, Report};

pub fn check(zones: &[ZoneStatus], listeners: &[(Protocol, Socket)], report: &mut Report) {
    let sockets: Vec<_> =
        listeners.iter().filter(|(protocol, _)| *protocol == Protocol::Dns).collect();
    let is_public = sockets.iter().any(|(_, socket)| {
        matches!(socket, Socket::Inet { host, port: 53, .. }
            if host.parse().is_ok_and(|ip: std::net::IpAddr| !ip.is_loopback()))
    });
    for zone in zones {
        let name = &zone.name;
        match &zone.error {
            _ if sockets.is_empty() => report.problem(
                format!("zone {name} has no socket"),
                "add dns = \"inet:127.0.0.1:5300\" under [listen], then restart the daemon",
            ),
            Some(error) => report.problem(
                format!("zone {name} answers SERVFAIL: {error}"),
                "mend or renew that list, or take it out of the zone",
            ),
            None => report.ok(zone.summary().trim_end_matches('.').replacen("Zone", "zone", 1)),
        }
        zone.notes.iter().for_each(|note| report.note(note));
        if is_public && zone.name_servers == ["localhost."] {
            report.add(
                Level::Note,
                format!("zone {name} names localhost as its server, so it cannot be delegated"),
                "set name_servers in its [[zone]]",
            );
        }
    }
}
