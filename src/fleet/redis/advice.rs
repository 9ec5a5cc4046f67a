//! What an operator can do about an error from Redis.

use redis::RedisError;

pub const NO_ANSWER_ADVICE: &str =
    "check that it is up, and that `fleet.redis_url` has the right address and scheme";

pub fn advice(error: &RedisError) -> &'static str {
    let text = error.to_string().to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match () {
        () if says(&["wrongpass", "noauth", "authentication"]) => {
            "check the user and password in `fleet.redis_url` and `fleet.redis_password`"
        }
        () if says(&["noperm", "permission", "acl"]) => {
            "give its user the commands, keys and channels that `politeproxy docs fleet` lists"
        }
        () if says(&["certificate"]) => {
            "add its CA to `tls.extra_roots`, and use the name that its certificate has"
        }
        () if says(&["resp3", "hello", "noproto"]) => "it needs to be Redis 6 or later, or Valkey",
        () if says(&["readonly", "moved", "crossslot"]) => {
            "name a primary that is not in cluster mode"
        }
        () if says(&["db index", "database"]) => "name a database that it has in `fleet.redis_url`",
        () if says(&["noreplicas", "misconf"]) => "it refuses writes, and its log says why",
        () if says(&["noscript"]) => "the scripts are being loaded again",
        () if says(&["oom"]) => "give it more memory",
        () => NO_ANSWER_ADVICE,
    }
}
