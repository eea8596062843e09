<?php
// Prints the size of the uploaded file.

declare(strict_types=1);

echo 'received ', filesize($_FILES['file']['tmp_name']), ' bytes';
