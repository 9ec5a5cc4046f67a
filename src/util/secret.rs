//! The secret with which credentials are hashed before they appear in a budget's name, a cache key
//! or a mask.

use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;

use siphasher::sip::SipHasher24;

use crate::util::files::{self, Readers};
use crate::util::hash::short_hash;

const FILE: &str = "hash.key";

#[derive(Clone, Copy, PartialEq)]
pub struct HashSecret([u8; 16]);

impl Default for HashSecret {
    fn default() -> Self {
        Self(rand::random())
    }
}

impl HashSecret {
    /// Reads the folder's secret, or makes one. Call it with the folder locked. A secret that is
    /// lost or cannot be saved costs only the saved pauses of quotas, and the store warns of a
    /// folder that it cannot write.
    pub fn open(folder: &Path) -> Self {
        let path = folder.join(FILE);
        let secret = Self::default();
        match Self::read(folder) {
            Ok(saved) => saved,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let text = secret.to_text();
                _ = files::create_atomically(&path, text.as_bytes(), Readers::Owner);
                Self::of_text(&text)
            }
            Err(error) => {
                tracing::warn!(
                    "cannot read {}: {error}; delete it, or saved quotas will be learned again",
                    path.display()
                );
                secret
            }
        }
    }

    /// The folder's secret, for a command that makes none.
    pub fn read(folder: &Path) -> io::Result<Self> {
        files::read_text(&folder.join(FILE)).map(|text| Self::of_text(text.trim()))
    }

    pub fn of_text(text: &str) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// Text from which [`Self::of_text`] makes another secret.
    pub fn to_text(self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.0))
    }

    /// Twelve hexadecimal digits, which are plenty to tell one host's credentials apart.
    pub fn hash(self, value: impl Hash) -> String {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        value.hash(&mut hasher);
        short_hash(hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_secret_and_no_other_has_it() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [first, again, other] =
            [0, 0, 1].map(|index| HashSecret::open(folders[index].path()).hash("key"));
        assert!(first == again && first != other);
    }
}
