use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{LISTED, refusal, tcp};
use crate::support::milter::{Mail, Milter, POSTFIX};
use crate::support::tls::{Identity, self_signed};
use crate::support::{Daemon, Signal, Site, Stream};

fn is_answered(mut stream: impl Stream) -> bool {
    stream.write_all(b"sender=a@b.test\n\n").and_then(|()| stream.read_exact(&mut [0])).is_ok()
}

#[test]
fn an_open_socket_needs_allow_from() {
    let settings = |more| format!("[listen]\npolicy = 'inet:0.0.0.0:0'\n{more}");
    let site = Site::new(&settings(""), &[]);
    assert!(refusal(&site, &[]).contains("allow_from"));

    site.configure(&settings("allow_from = ['192.0.2.0/24']"));
    let daemon = site.serve(&[]);
    assert!(!is_answered(tcp(&daemon, "policy")));
    daemon.log_line("127.0.0.1 is not in allow_from");

    site.configure(&settings(""));
    assert_eq!(site.run(&["reload"]).status, 2);
    assert!(!is_answered(tcp(&daemon, "policy")));

    site.configure(&settings("allow_from = ['127.0.0.1']"));
    site.run(&["reload"]).ok();
    assert!(is_answered(tcp(&daemon, "policy")));
}

#[test]
fn a_socket_keeps_its_own_networks_until_it_is_closed() {
    let own = "listen.policy = { socket = 'inet:127.0.0.1:0', allow_from = ['192.0.2.1'] }";
    let daemon = Site::new(own, &[]).serve(&[]);
    assert!(!is_answered(tcp(&daemon, "policy")));
    daemon.configure("");
    assert!(daemon.run(&["reload"]).stderr.contains("needs a restart"));
    assert!(!is_answered(tcp(&daemon, "policy")));
}

fn tls(
    daemon: &Daemon,
    protocol: &str,
    server: &Identity,
    client: Option<&Identity>,
) -> impl Stream + use<> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(roots);
    let config = match client {
        Some(client) => {
            let key = PrivateKeyDer::try_from(client.signing_key.serialize_der()).unwrap();
            config.with_client_auth_cert(vec![client.cert.der().clone()], key).unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap());
    StreamOwned::new(connection.unwrap(), tcp(daemon, protocol))
}

const TLS: &str = "[listen]\nmilter = 'tls:127.0.0.1:0'\npolicy = 'tls:127.0.0.1:0'\n\
                   [listen.tls]\ncertificate = 'server.pem'\nkey = 'server.key'\n";

#[test]
fn certificates_reload_on_sighup() {
    let (site, old, new) = (Site::blocking(LISTED, TLS), self_signed(), self_signed());
    site.write_identity("server", &old);
    let daemon = site.serve(&[]);
    let mut milter = Milter::new(Box::new(tls(&daemon, "milter", &old, None)), POSTFIX);

    site.write("server.pem", new.cert.pem());
    assert!(site.run(&["reload"]).stderr.contains("the key does not fit"));
    assert!(is_answered(tls(&daemon, "policy", &old, None)));

    site.write_identity("server", &new);
    daemon.signal(Signal::HUP);
    daemon.log_line("reloaded: ");
    assert!(is_answered(tls(&daemon, "policy", &new, None)));
    assert!(!is_answered(tls(&daemon, "policy", &old, None)));
    assert!(milter.send(Mail::from(LISTED)).is_rejected());
}

#[test]
fn a_client_certificate_can_be_required() {
    let settings = TLS.replace("127.0.0.1", "0.0.0.0") + "client_ca = 'clients.pem'";
    let (site, server, client) = (Site::blocking(LISTED, &settings), self_signed(), self_signed());
    site.write_identity("server", &server);
    site.write("clients.pem", client.cert.pem());
    let daemon = site.serve(&[]);
    assert!(is_answered(tls(&daemon, "policy", &server, Some(&client))));
    assert!(!is_answered(tls(&daemon, "policy", &server, Some(&self_signed()))));
    assert!(!is_answered(tls(&daemon, "policy", &server, None)));
}
