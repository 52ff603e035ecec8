//! Milter, policy, socketmap and tcp_table. Every input goes to each of them.

use std::fmt::Debug;

use bloomgate::protocol::milter::{self, Event, Wanted};
use bloomgate::protocol::{Decoded, ip_address, policy, socketmap, tcp_table};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

pub fn check(input: &[u8]) {
    requests(input, milter::decode).into_iter().for_each(milter_event);
    for request in requests(input, policy::decode).into_iter().flatten() {
        assert!(!request.sender.contains(&b'\n'));
        assert!(request.each_recipient().all(|recipient| !recipient.is_empty()));
        if let Some(client) = ip_address(request.client_address) {
            assert_eq!(ip_address(client.to_string().as_bytes()), Some(client));
        }
    }
    requests(input, socketmap_key);
    requests(input, tcp_table::decode);

    let fields = policy::header_fields(input);
    assert!(fields.map(|(name, value)| name.len() + 1 + value.len()).sum::<usize>() <= input.len());
    any_key_arrives_whole(input);
}

/// The requests of a stream. None of them depends on where the network has cut it.
fn requests<'a, T: PartialEq + Debug>(
    mut stream: &'a [u8],
    decode: fn(&'a [u8]) -> Decoded<T>,
) -> Vec<T> {
    let mut all = Vec::new();
    loop {
        let whole = decode(stream);
        let needed = match whole {
            Ok(Some((_, length))) => length,
            _ => stream.len(),
        };
        for arrived in [needed / 3, needed / 2, needed.saturating_sub(1)] {
            let early = decode(&stream[..arrived]);
            assert!(early == Ok(None) || early.is_err() && early == whole, "{early:?} {whole:?}");
        }
        assert_eq!(decode(&stream[..needed]), whole);
        let Ok(Some((request, length))) = whole else { return all };
        assert_ne!(length, 0);
        all.push(request);
        stream = &stream[length..];
    }
}

fn socketmap_key(input: &[u8]) -> bloomgate::protocol::Decoded<&[u8]> {
    Ok(socketmap::decode(input)?.map(|((_, key), length)| (key, length)))
}

fn milter_event(event: Event) {
    match event {
        Event::Negotiate(offer) => {
            for [helo, headers] in [[false, false], [false, true], [true, true]] {
                let stage = if headers {
                    bloomgate::entry::Stage::Body
                } else {
                    bloomgate::entry::Stage::Envelope
                };
                let Ok(agreed) = offer.agree(Wanted {
                    connect: helo,
                    helo,
                    stage,
                    signatures: helo,
                    header_lines: helo,
                }) else {
                    continue;
                };
                assert!(agreed.version <= offer.version);
                assert_eq!((agreed.actions & !offer.actions, agreed.flags & !offer.flags), (0, 0));
            }
        }
        Event::Macros(macros) => assert!(macros.iter().all(|(_, value)| !value.contains(&0))),
        Event::Helo(text) | Event::Mail(text) | Event::Recipient(text) => {
            assert!(!text.contains(&0));
        }
        _ => {}
    }
}

fn any_key_arrives_whole(key: &[u8]) {
    let netstring = [format!("{}:map ", key.len() + 4).as_bytes(), key, b","].concat();
    assert_eq!(requests(&netstring, socketmap_key), [key]);
    let line = format!("get {}\n", percent_encode(key, NON_ALPHANUMERIC));
    assert_eq!(requests(line.as_bytes(), tcp_table::decode), [key]);
}
