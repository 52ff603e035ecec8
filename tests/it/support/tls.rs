//! Certificates for 127.0.0.1.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CertifiedKey, DnType, IsCa, KeyPair,
};

use super::Site;

const HOST: &str = "127.0.0.1";

pub type Authority = CertifiedIssuer<'static, KeyPair>;
pub type Identity = CertifiedKey<KeyPair>;

pub fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

pub fn signed_by(authority: &Authority) -> Identity {
    let (params, signing_key) =
        (CertificateParams::new([HOST.into()]), KeyPair::generate().unwrap());
    Identity { cert: params.unwrap().signed_by(&signing_key, authority).unwrap(), signing_key }
}

pub fn self_signed() -> Identity {
    rcgen::generate_simple_self_signed([HOST.into()]).unwrap()
}

impl Site {
    /// Writes a certificate and its key as `NAME.pem` and `NAME.key`.
    pub fn write_identity(&self, name: &str, identity: &Identity) {
        self.write(&format!("{name}.pem"), identity.cert.pem());
        self.write(&format!("{name}.key"), identity.signing_key.serialize_pem());
    }
}
