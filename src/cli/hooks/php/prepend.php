<?php
// Sends file_get_contents and its relatives through politeproxy, unless a script gives them a context of its own.

declare(strict_types=1);

(static function (): void {
    $facts = json_decode((string) getenv('_POLITEPROXY_HOOKS'), true);
    $url = parse_url((string) getenv('https_proxy'));
    if (!isset($facts['proxy'], $url['host'], $url['port']) || "{$url['host']}:{$url['port']}" !== $facts['proxy']) {
        return;
    }
    // A proxy needs the whole URL, which PHP then sends even inside a tunnel. The default context
    // serves every host, so it cannot heed NO_PROXY.
    $options = ['proxy' => "tcp://{$facts['proxy']}", 'request_fulluri' => true];
    $timeout = (float) ini_get('default_socket_timeout');
    if ($timeout === 60.0) {
        $options['timeout'] = $timeout + $facts['max_wait'];
    }
    if (isset($url['user'])) {
        $login = rawurldecode($url['user'] . ':' . ($url['pass'] ?? ''));
        $options['header'] = 'Proxy-Authorization: Basic ' . base64_encode($login);
    }
    stream_context_set_default(['http' => $options]);
})();

if (get_cfg_var('politeproxy.users_prepend_file')) {
    require get_cfg_var('politeproxy.users_prepend_file');
}
