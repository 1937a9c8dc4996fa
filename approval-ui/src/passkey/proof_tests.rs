use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256,
    RsaKeyPair,
};
use serde_json::{Value, json};

use super::*;

fn signed_proof(flags: u8) -> Value {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let point = key.public_key().as_ref();
    let challenge = digest(&SHA256, b"keyleash-approval-v1\noncall\nap_1\nabc\n0\n99");
    let origin = "https://console.test";
    let client = json!({ "type": "webauthn.get", "challenge": encode(challenge.as_ref()), "origin": origin });
    let client = client.to_string().into_bytes();
    let authenticator = [digest(&SHA256, b"console.test").as_ref(), &[flags, 0, 0, 0, 1]].concat();
    let message = [&authenticator, digest(&SHA256, &client).as_ref()].concat();
    json!({
        "user": "oncall", "approval_id": "ap_1", "digest": "abc", "also_allow": 0, "nonce": "99",
        "challenge": RECIPE, "origin": origin, "credential_id": "AA",
        "public_key": { "kty": "EC", "crv": "P-256", "x": encode(&point[1..33]), "y": encode(&point[33..]) },
        "authenticator_data": encode(&authenticator),
        "client_data_json": encode(&client),
        "signature": encode(key.sign(&SystemRandom::new(), &message).unwrap().as_ref()),
    })
}

fn checked(proof: Value, request_digest: &str) -> Result<(), ProofError> {
    serde_json::from_value::<PasskeyProof>(proof).unwrap().check("oncall", "ap_1", request_digest)
}

#[test]
fn a_proof_holds_for_its_own_request_only() {
    assert_eq!(checked(signed_proof(0b101), "abc"), Ok(()));
    assert_eq!(checked(signed_proof(0b101), "abd"), Err(ProofError::OtherRequest));
}

#[test]
fn a_proof_cannot_be_relabelled_for_another_request() {
    let mut proof = signed_proof(0b101);
    proof["digest"] = json!("abd");
    assert_eq!(checked(proof, "abd"), Err(ProofError::OtherChallenge));
}

#[test]
fn each_changed_part_is_found() {
    let other = signed_proof(0b101);
    for (field, value, error) in [
        ("nonce", json!("98"), ProofError::OtherChallenge),
        ("also_allow", json!(5), ProofError::OtherChallenge),
        ("user", json!("admin"), ProofError::OtherRequest),
        ("origin", json!("https://other.test"), ProofError::OtherSite),
        ("challenge", json!("md5(nonce)"), ProofError::Malformed),
        ("authenticator_data", json!("AAAA"), ProofError::Malformed),
        ("public_key", other["public_key"].clone(), ProofError::BadSignature),
        ("signature", other["signature"].clone(), ProofError::BadSignature),
    ] {
        let mut proof = signed_proof(0b101);
        proof[field] = value;
        assert_eq!(checked(proof, "abc"), Err(error), "{field}");
    }
}

#[test]
fn a_touch_without_verification_is_not_enough() {
    assert_eq!(checked(signed_proof(0b001), "abc"), Err(ProofError::Unverified));
}

#[test]
fn p384_and_rsa_keys_verify_their_own_signatures() {
    let curve = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_ASN1_SIGNING).unwrap();
    let (x, y) = curve.public_key().as_ref()[1..].split_at(48);
    let by_curve = curve.sign(&SystemRandom::new(), b"yes").unwrap().as_ref().to_vec();
    let rsa = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = rsa.public_key().into();
    let mut by_rsa = vec![0; 256];
    rsa.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), b"yes", &mut by_rsa).unwrap();
    for (key, signature) in [
        (PublicKey::Curve { crv: "P-384".into(), x: encode(x), y: encode(y) }, by_curve),
        (PublicKey::Rsa { n: encode(&n), e: encode(&e) }, by_rsa),
    ] {
        assert_eq!(key.verify(b"yes", &signature), Ok(()));
        assert_eq!(key.verify(b"no", &signature), Err(ProofError::BadSignature));
    }
}
