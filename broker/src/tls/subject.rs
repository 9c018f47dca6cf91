//! Reads the subject of a client's certificate.

use rustls::pki_types::CertificateDer;
use yasna::ASN1Result;
use yasna::tags::{TAG_IA5STRING, TAG_PRINTABLESTRING, TAG_UTF8STRING};

/// The attribute's object identifier, from X.520.
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// The common name of a verified chain's subject, if it has exactly one.
pub fn common_name(chain: &[CertificateDer<'_>]) -> Option<String> {
    let leaf = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
    // webpki leaves out the header of the sequence.
    let subject = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| writer.next().write_der(leaf.subject()));
    });
    let [name] = common_names(&subject).ok()?.try_into().ok()?;
    name
}

/// Each is `None` if it is in an encoding that is not a subset of UTF-8.
fn common_names(subject: &[u8]) -> ASN1Result<Vec<Option<String>>> {
    let mut names = Vec::new();
    let mut attribute = |reader: &mut yasna::BERReaderSeq<'_, '_>| {
        let (kind, value) = (reader.next().read_oid()?, reader.next().read_tagged_der()?);
        if kind.components()[..] == COMMON_NAME {
            let is_text =
                [TAG_UTF8STRING, TAG_PRINTABLESTRING, TAG_IA5STRING].contains(&value.tag());
            names.push(String::from_utf8(value.value().to_vec()).ok().filter(|_| is_text));
        }
        Ok(())
    };
    yasna::parse_der(subject, |reader| {
        reader.read_sequence_of(|part| part.read_set_of(|item| item.read_sequence(&mut attribute)))
    })?;
    Ok(names)
}
