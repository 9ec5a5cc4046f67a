//! Files that the proxy did not write, where it would write its own.

use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use crate::support::*;

const EXPORTING: &str = "[tls]\nexport_dir = 'export'\n";

fn folder_with(name: &str, text: &str) -> Arc<TempDir> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    Arc::new(folder)
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

fn own_ca(ca: &SiteCa, folder: &TempDir) -> String {
    fs::write(folder.path().join("own.pem"), ca.key_pem() + &ca.pem()).unwrap();
    format!("{EXPORTING}ca_cert = 'own.pem'\nca_key = 'own.pem'")
}

#[test]
fn a_file_that_is_in_the_cas_way_stops_the_start_and_is_kept() {
    let ca = SiteCa::new();
    for (name, text, cure) in [
        (
            "state/ca-key.pem",
            ca.key_pem(),
            "pass another --state-dir, or delete that key if an interrupted",
        ),
        ("state/ca.pem", ca.pem(), "pass another --state-dir"),
        ("export/ca.pem", ca.pem(), "name another directory"),
        ("export/ca.pem", ca.key_pem(), "name another directory"),
        ("export/ca-bundle.pem", ca.pem(), "name another directory"),
    ] {
        let folder = folder_with(name, &text);
        let output = command(folder.path(), EXPORTING)
            .arg("serve")
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(cure),
            "{name}: {said}"
        );
        assert_eq!(read(&folder, name), text);
    }
}

#[test]
fn the_daemon_works_around_other_files_with_its_names() {
    let bundle = SiteCa::new().pem();
    for (name, text) in [
        ("state/ca-bundle.pem", bundle.as_str()),
        ("state/hash.key", "the user's own key"),
        ("state/hosts.json", "[\"a.test\"]"),
        (
            "state/hosts.json",
            "{\"host\":\"a.test\"}\n{\"host\":\"b.test\"}\n",
        ),
    ] {
        let folder = folder_with(name, text);
        let mut daemon = Daemon::start_in(folder.clone(), FAST, &[]);
        let clients_bundle = read(
            &folder,
            daemon.logged("ready")[0]["ca_bundle"].as_str().unwrap(),
        );
        assert!(clients_bundle.starts_with(&daemon.ca_pem()));
        daemon.admin_post("/api/hosts/a.localhost/pause");
        daemon.terminate();
        assert!(daemon.wait().success());
        assert_eq!(read(&folder, name), text);
    }
}

#[test]
fn the_proxys_own_files_are_replaced_when_its_ca_changes() {
    let released = include_str!("../data/released/state/ca.pem");
    let folder = folder_with("export/ca.pem", released);
    fs::write(
        folder.path().join("export/ca-bundle.pem"),
        released.to_owned() + &SiteCa::new().pem(),
    )
    .unwrap();
    for ca in [None, Some(SiteCa::new()), Some(SiteCa::new()), None] {
        let settings = ca.map_or(EXPORTING.into(), |ca| own_ca(&ca, &folder));
        let pem = Daemon::start_in(folder.clone(), &settings, &[]).ca_pem();
        for name in [
            "export/ca.pem",
            "export/ca-bundle.pem",
            "state/ca-bundle.pem",
        ] {
            assert!(read(&folder, name).starts_with(&pem), "{name}");
        }
    }
}

#[test]
fn a_stored_bundle_of_the_users_own_ca_is_renewed_though_it_has_no_mark() {
    let ca = SiteCa::new();
    let folder = folder_with("export/ca.pem", &ca.pem());
    fs::write(
        folder.path().join("export/ca-bundle.pem"),
        ca.pem() + &SiteCa::new().pem(),
    )
    .unwrap();
    let _daemon = Daemon::start_in(folder.clone(), &own_ca(&ca, &folder), &[]);
    assert!(read(&folder, "export/ca-bundle.pem").contains("Written by politeproxy"));
}
