<!doctype html>
<html><head><meta charset="utf-8"><title>Notes</title></head><body>
@if (session('status'))<p id="flash">{{ session('status') }}</p>@endif
<form method="post" action="{{ url('/notes') }}">@csrf<input name="text"></form>
<ul>@foreach ($notes as $note)<li>{{ $note->text }}</li>@endforeach</ul>
</body></html>
