<?php

foreach (array_slice($argv, 1) as $url) {
    file_get_contents($url);
    echo explode(' ', $http_response_header[0])[1], " $url\n";
}
