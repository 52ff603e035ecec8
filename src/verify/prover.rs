//! Making the SPF and DKIM checks for one mail.

use std::sync::Arc;

use super::dkim::SignedHeader;
use super::{THREADS, Verifier};
use crate::mail::{BodyHasher, BodyHashes, Check, Excerpt, Mail, Proof, Signatures};
use crate::verdict::{Checks, Decision};

/// One mail's proof so far, and the header and body hashes that further checks need.
#[derive(Default)]
pub struct Prover {
    proof: Proof,
    header: Header,
    body: Body,
}

#[derive(Default)]
enum Header {
    #[default]
    None,
    Growing(Box<SignedHeader>),
    Whole(Arc<SignedHeader>),
}

#[derive(Default)]
enum Body {
    #[default]
    Unread,
    Growing(Box<BodyHasher>),
    Whole(Box<BodyHashes>),
}

impl Prover {
    /// Starts with nothing checked. `awaits_message` says that the header will come, and that its
    /// signatures can matter.
    #[inline]
    pub fn new(awaits_message: bool) -> Self {
        let signatures = if awaits_message { Signatures::Later } else { Signatures::Unseen };
        Self { proof: Proof { signatures, ..Proof::default() }, ..Self::default() }
    }

    /// Starts with the header and body hashes of a saved mail.
    pub fn of_saved(excerpt: &Excerpt) -> Self {
        let body = excerpt.body_hashes.map_or(Body::Unread, |hashes| Body::Whole(Box::new(hashes)));
        let mut prover = Self { body, ..Self::new(true) };
        excerpt.headers().iter().for_each(|(name, value)| prover.add_header(name, value));
        prover.end_header();
        prover
    }

    pub fn proof(&self) -> &Proof {
        &self.proof
    }

    /// The mail with what has been proven of it.
    #[inline]
    pub fn with_proof<'a>(&'a self, mail: &Mail<'a>) -> Mail<'a> {
        Mail { proof: Some(&self.proof), ..*mail }
    }

    /// Adds a header field, where `value` is all that follows the colon. Only a prover that awaits
    /// the message keeps it.
    #[inline]
    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        if self.proof.signatures == Signatures::Later {
            if let Header::None = self.header {
                self.header = Header::Growing(Box::default());
            }
            if let Header::Growing(header) = &mut self.header {
                header.add(name, value);
            }
        }
    }

    /// Lists the header's signatures in the proof. A second call does nothing.
    pub fn end_header(&mut self) {
        if self.proof.signatures != Signatures::Later {
            return;
        }
        let mut signatures = Vec::new();
        if let Header::Growing(header) = std::mem::take(&mut self.header) {
            signatures = header.signatures();
            if !signatures.is_empty() {
                self.header = Header::Whole(header.into());
            }
        }
        self.proof.signatures = Signatures::Seen(signatures);
    }

    /// The domains of the signatures that could still be checked.
    pub fn signers(&self) -> impl Iterator<Item = &str> {
        let all = self.proof.signatures.seen().iter();
        all.filter(|one| one.check == Check::Unchecked).map(|one| &*one.domain)
    }

    /// Begins to hash the body. Without this call, [`Self::add_body`] does nothing.
    pub fn start_body(&mut self) {
        self.body = Body::Growing(Box::default());
    }

    /// Forgets what has been hashed of the body. No signature can be checked after this.
    pub fn discard_body(&mut self) {
        self.body = Body::Unread;
    }

    pub fn reads_body(&self) -> bool {
        matches!(self.body, Body::Growing(_))
    }

    /// Takes the next part of the body, cut anywhere.
    pub async fn add_body(&mut self, chunk: &[u8]) {
        if !chunk.is_empty()
            && self.reads_body()
            && let Body::Growing(mut hasher) = std::mem::take(&mut self.body)
        {
            let chunk = chunk.to_vec();
            let hashing = THREADS.spawn(async move {
                hasher.write(&chunk);
                hasher
            });
            self.body = Body::Growing(hashing.await.expect("hashing does not panic"));
        }
    }

    /// Makes some of the wanted checks. SPF goes first and alone, since it may make the others
    /// needless; otherwise the wanted signatures are checked in parallel. If the body is read at
    /// all, it must be complete.
    pub async fn seek(&mut self, wanted: Checks, mail: &Mail<'_>, verifier: &Verifier) {
        if wanted.contains(Checks::SPF) {
            self.proof.spf = spf(mail, verifier).await.unwrap_or(Check::Unavailable);
            return;
        }
        self.body = match std::mem::take(&mut self.body) {
            Body::Growing(hasher) => Body::Whole(Box::new(hasher.finish())),
            other => other,
        };
        let Signatures::Seen(signatures) = &mut self.proof.signatures else { return };
        let mut started = Vec::new();
        for (position, signature) in signatures.iter_mut().enumerate() {
            match (&self.header, &self.body) {
                _ if !wanted.contains(Checks::signature(position)) => {}
                (Header::Whole(header), Body::Whole(body)) => {
                    let (header, body) = (header.clone(), **body);
                    let check = verifier.start(signature.domain.clone(), move |dns| async move {
                        header.verify(position, body, &dns).await
                    });
                    started.push((signature, check));
                }
                _ => signature.check = Check::Unavailable,
            }
        }
        for (signature, check) in started {
            signature.check = check.await;
        }
    }

    /// Calls `decide`, and makes the checks that it wants, until it wants no more. It blocks on
    /// DNS, so it is not for a thread that answers mail servers.
    pub fn settle(
        &mut self,
        mail: &Mail,
        verifier: &Verifier,
        decide: impl Fn(&Mail) -> Decision,
    ) -> Decision {
        loop {
            let decision = decide(&self.with_proof(mail));
            if decision.wanted.is_empty() {
                return decision;
            }
            THREADS.block_on(self.seek(decision.wanted, mail, verifier));
        }
    }
}

/// Checks SPF for the envelope sender. Returns `None` if the client or the domain is not known.
async fn spf(mail: &Mail<'_>, verifier: &Verifier) -> Option<Check> {
    let (client, domain) = (mail.client.address?.to_canonical(), mail.spf_domain()?.into_owned());
    let sender = match mail.envelope_sender()? {
        sender if sender.is_null() => format!("postmaster@{domain}"),
        sender => sender.parsed().into(),
    };
    Some(verifier.spf(client, mail.client.helo.unwrap_or("unknown").into(), sender, domain).await)
}
