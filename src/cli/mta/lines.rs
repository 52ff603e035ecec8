//! What to add to each mail server's settings. The texts are those of the manual.

use std::path::Path;

use anyhow::Result;

use super::Mta;
use super::postfix::Postfix;
use crate::config::{Protocol, Socket};

const MILTER_OPTIONS: &str =
    "connect_timeout=5s, command_timeout=10s, content_timeout=10s, default_action=accept";

/// The socket that the manual and the starter settings use.
pub fn usual_socket(protocol: Protocol) -> Socket {
    let port = if protocol == Protocol::Milter { 8891 } else { 10040 };
    Socket::Inet { host: "127.0.0.1".into(), port, is_tls: false }
}

/// Where a client on this machine reaches a listener.
fn reachable(socket: &Socket) -> Socket {
    let mut socket = socket.clone();
    if let Socket::Inet { host, .. } = &mut socket {
        match host.as_str() {
            "0.0.0.0" => *host = "127.0.0.1".into(),
            "::" => *host = "::1".into(),
            _ => {}
        }
    }
    socket
}

/// The value of `smtpd_milters` with bloomgate in front of the `present` milters, since it is the
/// cheapest check.
pub fn milters(present: &str, spelled: &Socket) -> String {
    let socket = reachable(spelled).to_string();
    let ours = format!("{{ {socket}, {MILTER_OPTIONS} }}");
    match present {
        "" => ours,
        _ if present.split([',', ' ', '{', '}']).any(|milter| milter == socket) => present.into(),
        _ => format!("{ours}, {present}"),
    }
}

/// Instructions for a systemd socket unit, since the sandboxed daemon cannot create a socket in a
/// mail server's folders.
pub fn for_socket_unit(mta: Mta, path: &Path) -> String {
    let unit = format!("bloomgate-{}.socket", mta.protocol());
    let group = match mta {
        Mta::Postfix => "postfix",
        Mta::Exim => "Debian-exim",
        Mta::Opensmtpd => "opensmtpd",
        Mta::Sendmail => "root",
    };
    format!(
        "So that {mta} may open the socket, add this with `systemctl edit {unit}`,\n\
         then run `systemctl stop bloomgate` and `systemctl enable --now {unit} bloomgate.service`:\n\n\
         [Socket]\nListenStream=\nListenStream={}\nSocketGroup={group}\nSocketMode=0660\n",
        path.display()
    )
}

/// The lines that make this mail server ask the daemon at `socket`, and where to put them.
pub fn for_mta(mta: Mta, socket: &Socket, postfix: Option<&Postfix>) -> Result<String> {
    let (usual, socket) = (usual_socket(mta.protocol()).to_string(), reachable(socket));
    Ok(match mta {
        Mta::Postfix => {
            let milters = match postfix {
                Some(postfix) => milters(postfix.get("smtpd_milters"), &postfix.spell(&socket)?),
                None => milters("", &socket),
            };
            format!(
                "Set this in main.cf:\n\nsmtpd_milters = {milters}\n\nThen run `postfix reload`.\n"
            )
        }
        Mta::Exim => {
            include_str!("exim.txt").replace(&usual, socket.to_string().trim_start_matches("unix:"))
        }
        Mta::Opensmtpd => include_str!("opensmtpd.txt")
            .replace(&usual, &socket.to_string())
            .replace("/usr/bin/bloomgate", &std::env::current_exe()?.to_string_lossy()),
        Mta::Sendmail => {
            let spelled = match &socket {
                Socket::Unix(path) => format!("local:{}", path.display()),
                Socket::Inet { host, port, .. } if host.contains(':') => {
                    format!("inet6:{port}@{host}")
                }
                Socket::Inet { host, port, .. } => format!("inet:{port}@{host}"),
            };
            include_str!("sendmail.txt").replace("inet:8891@127.0.0.1", &spelled)
        }
    })
}
