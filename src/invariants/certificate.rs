//! The input is a certificate file. Its first certificate is also a site's, and the rest are that
//! site's chain.

use std::time::Duration;

use rustls::pki_types::UnixTime;

use crate::net::origin::Host;
use crate::tls::certificates::{self, CertificateUse};
use crate::tls::verifier::Verifier;
use crate::tls::{Roots, certificate_pem, x509};

/// The start of 2030.
const NOW: Duration = Duration::from_secs(1_893_456_000);

pub fn check(input: &[u8]) {
    let trusted = certificates::parse(input, CertificateUse::Trust);
    let Ok(chain) = certificates::parse(input, CertificateUse::Chain) else {
        assert!(
            trusted.is_err(),
            "a file that is no chain must hold no roots"
        );
        return;
    };
    assert!(
        trusted.is_err() || trusted.as_ref() == Ok(&chain),
        "trust settings may only refuse a file"
    );
    let as_pem: String = chain.iter().map(|der| certificate_pem(der)).collect();
    assert_eq!(
        certificates::parse(as_pem.as_bytes(), CertificateUse::Chain).as_ref(),
        Ok(&chain)
    );

    let (der, sent) = chain
        .split_first()
        .expect("a file that is read has a certificate");
    let leaf = x509::fields(der).expect("what a file gave can be read again");
    // A key of any form is either checked or tunnelled, so all that matters here is that this
    // returns.
    x509::has_unusable_key(&leaf);
    let now = UnixTime::since_unix_epoch(NOW);
    let is_in_date = x509::is_in_date(der, now);
    for host in ["a.example.test", "a-.example.test", "192.0.2.1"] {
        let host = Host::parse(host).expect("it is a host");
        let verify =
            |roots: &[_]| Verifier::new(&Roots::new(roots.to_vec())).verify(der, sent, &host, now);
        let fits = is_in_date && x509::check_pinned_name(&leaf, &host).is_ok();

        let rejection = verify(&[]).expect_err("nothing is trusted without a root");
        assert!(
            !rejection.to_string().contains(['\r', '\n']),
            "a certificate must not add lines to a message"
        );
        assert_eq!(
            verify(&chain).is_ok(),
            fits,
            "a pin holds just where its dates and name fit"
        );
        if verify(sent).is_ok() {
            assert!(
                is_in_date && sent.iter().any(|root| x509::is_in_date(root, now)),
                "a lapsed certificate passed"
            );
        }
    }
}
