<?php

declare(strict_types=1);

use App\{Note, StateController};
use Illuminate\Contracts\View\View;
use Illuminate\Http\Request;
use Illuminate\Support\Collection;
use Illuminate\Support\Facades\Route;
use Symfony\Component\HttpFoundation\Response;

$getLatestNotes = fn (): Collection => Note::orderByDesc('id')->limit(20)->get();
$getBarrierPath = fn (Request $r): string => storage_path('barriers/'.$r->query->getAlnum('barrier'));

Route::get('/json', fn (): array => ['message' => 'Hello, World!']);
Route::get('/notes', $getLatestNotes);
Route::get('/boom', fn (): Response => throw new RuntimeException('private-detail'));
Route::any('/inspect', fn (Request $r): array => [
    ...describeMode(), 'method' => $r->method(), 'url' => $r->url(), 'input' => $r->all(),
    'bearer' => $r->bearerToken(), 'console' => app()->runningInConsole(),
]);
Route::get('/stream', fn (Request $r): Response => response()->stream(
    fn (): mixed => streamAroundBarrier($getBarrierPath($r)),
    headers: ['Content-Type' => 'text/plain', 'X-Accel-Buffering' => 'no'],
));
Route::get('/later', function (Request $r) use ($getBarrierPath): string {
    $barrier = $getBarrierPath($r);
    app()->terminating(fn (): mixed => file_put_contents("$barrier.done", waitForBarrier($barrier)));
    return 'accepted';
});
Route::get('/listeners', function (Request $r): array {
    (new Note())->save(); // the model's listener counts the call, and rejects the empty note
    return ['calls' => $r->attributes->get('calls')];
});
Route::middleware('web')->group(function () use ($getLatestNotes): void {
    Route::get('/', fn (): View => view('home', ['notes' => $getLatestNotes()]));
    Route::get('/counter', fn (Request $r): array => ['count' => $r->session()->increment('count')]);
    Route::post('/notes', function (Request $r): Response {
        Note::create($r->validate(['text' => 'required|max:100']));
        return redirect('/')->with('status', 'Saved');
    });
    Route::post('/upload', function (Request $r): array {
        $r->validate(['photo' => 'required|image']);
        return ['path' => '/storage/'.$r->file('photo')->store('', 'public')];
    });
    // Both actions share one route, because a route caches its controller instance.
    Route::get('/{action}', StateController::class)->where('action', 'remember|recall');
});
