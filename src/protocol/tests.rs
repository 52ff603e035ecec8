use std::fmt::Debug;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::access::{Access, Lookup};
use super::milter::{Event, Options, Response, Wanted};
use super::*;
use crate::verdict::SmtpReply;

type Decoder = fn(&[u8]) -> Decoded<String>;

fn described<T: Debug>(decoded: Decoded<T>) -> Decoded<String> {
    Ok(decoded?.map(|(request, length)| (format!("{request:?}"), length)))
}

const MILTER: Decoder = |input| described(milter::decode(input));
const POLICY: Decoder = |input| described(policy::decode(input));
const SOCKETMAP: Decoder = |input| {
    described(socketmap::decode(input).map(|it| it.map(|((_, key), length)| (key, length))))
};
const TCP_TABLE: Decoder = |input| described(tcp_table::decode(input));

/// The requests in a stream that arrives in pieces of these sizes, and the error that ends it.
fn feed(decode: Decoder, mut stream: &[u8], sizes: &[usize]) -> (Vec<String>, Option<Malformed>) {
    let (mut held, mut requests) = (Vec::new(), Vec::new());
    for &size in sizes.iter().cycle() {
        let Some(piece) = stream.split_off(..size.min(stream.len())).filter(|p| !p.is_empty())
        else {
            break;
        };
        held.extend_from_slice(piece);
        loop {
            match decode(&held) {
                Ok(Some((request, length))) => {
                    assert!(length > 0);
                    requests.push(request);
                    held.drain(..length);
                }
                Ok(None) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, None)
}

fn assert_decodes<T: Debug>(decode: Decoder, stream: &[u8], sizes: &[usize], expected: &[T]) {
    let expected: Vec<_> = expected.iter().map(|request| format!("{request:?}")).collect();
    assert_eq!(feed(decode, stream, sizes), (expected, None));
}

fn packet(letter: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32 + 1).to_be_bytes()[..], &[letter], payload].concat()
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(1..40usize, 1..8)
}

/// Random bytes among pieces of every protocol, so that decoding gets past the first byte.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    let words = vec!["\n", "\r\n", "=", "sender=", "get ", "%", "3:", "0", ",", " ", "\0"];
    let letter = prop::sample::select(&b"ODCHMRTLNBEUAQK"[..]);
    let piece = prop_oneof![
        vec(any::<u8>(), 0..6),
        prop::sample::select(words).prop_map(Vec::from),
        (letter, vec(prop_oneof![Just(0), Just(b'4'), any::<u8>()], 0..16))
            .prop_map(|(letter, payload)| packet(letter, &payload)),
    ];
    vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_split_gives_the_same_milter_events(texts in vec("[^\0]{0,30}", 0..5), sizes in sizes()) {
        let (mut stream, mut events) = (Vec::new(), Vec::new());
        for text in texts.iter().map(String::as_bytes) {
            stream.extend(packet(b'M', &[text, b"\0SIZE=1\0"].concat()));
            stream.extend(packet(b'L', &[b"From\0", text, b"\0x\0"].concat()));
            stream.extend(packet(b'B', text));
            let value = [text, b"\0x"].concat().leak();
            events.extend([Event::Mail(text), Event::Header { name: b"From", value }, Event::Body(text)]);
        }
        assert_decodes(MILTER, &stream, &sizes, &events);
    }

    #[test]
    fn any_split_gives_the_same_policy_requests(
        senders in vec("[^\r\n]{0,30}", 0..5),
        end in "\r?\n",
        sizes in sizes(),
    ) {
        let text = |sender| format!("request=smtpd_access_policy{end}sender={sender}{end}{end}");
        let stream: String = senders.iter().map(text).collect();
        let requests: Vec<_> = senders
            .iter()
            .map(|sender| Some(policy::Request { sender: sender.as_bytes(), ..Default::default() }))
            .collect();
        assert_decodes(POLICY, stream.as_bytes(), &sizes, &requests);
    }

    #[test]
    fn any_split_gives_the_same_keys(keys in vec(vec(any::<u8>(), 0..30), 0..5), sizes in sizes()) {
        let (mut netstrings, mut lines) = (Vec::new(), String::new());
        for key in &keys {
            netstrings.extend([format!("{}:m ", key.len() + 2).as_bytes(), key, b","].concat());
            let key = percent_encoding::percent_encode(key, percent_encoding::NON_ALPHANUMERIC);
            lines += &format!("get {key}\n");
        }
        assert_decodes(SOCKETMAP, &netstrings, &sizes, &keys);
        assert_decodes(TCP_TABLE, lines.as_bytes(), &sizes, &keys);
    }

    #[test]
    fn junk_ends_the_same_way_however_it_is_split(junk in junk(), sizes in sizes()) {
        for decode in [MILTER, POLICY, SOCKETMAP, TCP_TABLE] {
            assert_eq!(feed(decode, &junk, &sizes), feed(decode, &junk, &[usize::MAX]));
        }
    }

    #[test]
    fn nothing_is_agreed_that_was_not_offered(version in 2..9u32, actions: u32, flags: u32) {
        let agreed = Options { version, actions, flags }.agree(Wanted { connect: false, helo: true, signatures: false, header_lines: false, stage: crate::entry::Stage::Envelope }).unwrap();
        assert_eq!(agreed.version, version.min(6));
        assert_eq!((agreed.actions & !actions, agreed.flags & !flags), (0, 0));
    }
}

#[test]
fn each_limit_holds_to_the_byte() {
    type Make = fn(usize) -> Vec<u8>;
    let cases: [(Decoder, usize, Make); 4] = [
        (MILTER, milter::MAX_PACKET_BYTES, |n| packet(b'B', &vec![b'x'; n])),
        (POLICY, policy::MAX_REQUEST_BYTES, |n| format!("x={}\n\n", "x".repeat(n - 4)).into()),
        (SOCKETMAP, socketmap::MAX_REQUEST_BYTES, |n| {
            format!("{n}:m {},", "x".repeat(n - 2)).into()
        }),
        (TCP_TABLE, tcp_table::MAX_LINE_BYTES, |n| format!("get {}\n", "x".repeat(n - 5)).into()),
    ];
    for (decode, limit, make) in cases {
        assert!(matches!(decode(&make(limit)), Ok(Some(_))));
        assert_eq!(decode(&make(limit + 1)), Err(Malformed::TooLong(limit)));
        assert_eq!(decode(&make(limit * 3)[..limit]), Err(Malformed::TooLong(limit)));
    }
    assert!(POLICY("a=b\n".repeat(policy::MAX_ATTRIBUTES + 1).as_bytes()).is_err());
    assert!(SOCKETMAP(&[b'0'; 20]).is_err());
}

#[test]
fn a_percent_sign_survives_each_encoding() {
    let reply = SmtpReply { code: 550, status: "5.7.1".into(), text: "a%b".into() };
    let found = Lookup::Found(Access::Refuse(reply.clone()));
    let (mut milter, mut netstring, mut line) = (Vec::new(), Vec::new(), Vec::new());
    Response::Refuse(&reply).encode(&mut milter);
    socketmap::encode(&found, &mut netstring);
    tcp_table::encode(&found, &mut line);
    assert_eq!(milter, packet(b'y', b"550 5.7.1 a%%b\0"));
    assert_eq!(netstring, b"16:OK 550 5.7.1 a%b,");
    assert_eq!(line, b"200 550%205.7.1%20a%25b\n");
}

#[test]
fn client_addresses_are_read_in_every_spelling() {
    for (text, address) in [
        ("192.0.2.1", "192.0.2.1"),
        ("IPv6:2001:db8::1", "2001:db8::1"),
        ("ipv6:::ffff:192.0.2.1", "192.0.2.1"),
        ("fe80::1%eth0", "fe80::1"),
    ] {
        assert_eq!(ip_address(text.as_bytes()), address.parse().ok());
    }
    assert_eq!(ip_address(b"unknown"), None);
}
