<?php

declare(strict_types=1);

namespace App;

use Symfony\Bundle\FrameworkBundle\Kernel\MicroKernelTrait;
use Symfony\Component\DependencyInjection\Loader\Configurator\ContainerConfigurator;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\HttpFoundation\{BinaryFileResponse, Cookie, JsonResponse, RedirectResponse, Request, Response, StreamedResponse};
use Symfony\Component\HttpKernel\Event\TerminateEvent;
use Symfony\Component\HttpKernel\{Kernel as BaseKernel, KernelEvents};
use Symfony\Component\Routing\Loader\Configurator\RoutingConfigurator;
use Twig\Environment;

final class Kernel extends BaseKernel implements EventSubscriberInterface
{
    use MicroKernelTrait;

    public function getProjectDir(): string
    {
        return dirname(__DIR__);
    }

    public function registerBundles(): iterable
    {
        yield new \Symfony\Bundle\FrameworkBundle\FrameworkBundle();
        yield new \Symfony\Bundle\TwigBundle\TwigBundle();
    }

    protected function configureContainer(ContainerConfigurator $c): void
    {
        $c->extension('framework', [
            'secret' => 'test-fixture',
            'router' => ['utf8' => true],
            'session' => [
                'storage_factory_id' => 'session.storage.factory.native',
                'handler_id' => 'session.handler.native_file',
                'save_path' => '%kernel.project_dir%/var/sessions',
                'cookie_secure' => 'auto',
            ],
        ]);
        $c->extension('twig', ['default_path' => '%kernel.project_dir%/templates']);
        $c->services()->set(Visitor::class)->autoconfigure();
    }

    protected function configureRoutes(RoutingConfigurator $routes): void
    {
        $names = ['json', 'counter', 'upload', 'stream', 'later', 'download', 'cookies', 'away', 'boom', 'remember', 'recall'];
        foreach ($names as $name) {
            $routes->add($name, "/$name")->controller([$this, $name]);
        }
        $routes->add('page', '/page/{name}')->controller([$this, 'page']);
        $routes->add('inspect', '/inspect/{rest}')->requirements(['rest' => '.*'])->controller([$this, 'inspect']);
    }

    public function json(): Response
    {
        return new JsonResponse(['message' => 'Hello, World!']);
    }

    public function page(string $name, Environment $twig): Response
    {
        return new Response($twig->render('page.html.twig', ['name' => $name]));
    }

    public function counter(Request $r): Response
    {
        $r->getSession()->set('count', $count = $r->getSession()->get('count', 0) + 1);
        return new JsonResponse(['count' => $count]);
    }

    public function upload(Request $r): Response
    {
        $file = $r->files->get('doc')['file'] ?? null;
        if (!$file?->isValid()) {
            return new JsonResponse(['error' => $file?->getErrorMessage() ?? 'no file'], 400);
        }
        $moved = $file->move($this->getProjectDir().'/var/uploads', bin2hex(random_bytes(8)));
        $sum = hash_file('sha256', $moved->getPathname());
        unlink($moved->getPathname());
        return new JsonResponse(['name' => $file->getClientOriginalName(), 'sha256' => $sum, 'note' => $r->request->get('note')]);
    }

    public function stream(Request $r): Response
    {
        $barrier = $this->getBarrierPath($r->query->getAlnum('barrier'));
        $headers = ['Content-Type' => 'text/plain', 'X-Accel-Buffering' => 'no'];
        return new StreamedResponse(fn (): mixed => streamAroundBarrier($barrier), 200, $headers);
    }

    public function later(Request $r): Response
    {
        $r->attributes->set('barrier', $r->query->getAlnum('barrier'));
        return new Response('accepted');
    }

    public static function getSubscribedEvents(): array
    {
        return [KernelEvents::TERMINATE => 'afterResponse'];
    }

    public function afterResponse(TerminateEvent $event): void
    {
        if ($barrier = $event->getRequest()->attributes->get('barrier')) {
            file_put_contents($this->getBarrierPath("$barrier.done"), waitForBarrier($this->getBarrierPath($barrier)));
        }
    }

    public function download(): Response
    {
        return new BinaryFileResponse($this->getProjectDir().'/var/download.bin');
    }

    public function cookies(): Response
    {
        $response = new Response('', 204);
        $response->headers->setCookie(Cookie::create('one', 'a b'));
        $response->headers->setCookie(Cookie::create('two', 'c;d'));
        return $response;
    }

    public function away(Request $r): Response
    {
        return new RedirectResponse($r->getUriForPath('/json'), 303);
    }

    public function boom(): Response
    {
        throw new \RuntimeException('private-detail');
    }

    public function inspect(Request $r): Response
    {
        return new JsonResponse([
            ...describeMode(), 'sapi' => PHP_SAPI,
            'method' => $r->getMethod(), 'origin' => $r->getSchemeAndHttpHost(), 'ip' => $r->getClientIp(),
            'base' => $r->getBaseUrl(), 'path' => $r->getPathInfo(),
            'query' => $r->query->all(), 'form' => $r->request->all(), 'cookies' => $r->cookies->all(),
            'files' => $r->files->count(), 'body' => $r->getContent(),
            'user' => $r->getUser(), 'authorization' => $r->headers->get('Authorization'),
        ]);
    }

    public function remember(Request $r, Visitor $visitor): Response
    {
        $visitor->name = $r->query->get('name');
        $r->getSession()->set('name', $visitor->name);
        $state = self::readState($r, $visitor);
        return $r->query->get('ending') === 'exit' ? exitWith($state) : new JsonResponse($state);
    }

    public function recall(Request $r, Visitor $visitor): Response
    {
        return new JsonResponse(self::readState($r, $visitor));
    }

    /** @return array<string, ?string> */
    private static function readState(Request $r, Visitor $visitor): array
    {
        return ['service' => $visitor->name, 'session' => $r->getSession()->get('name')];
    }

    private function getBarrierPath(string $name): string
    {
        return $this->getProjectDir()."/var/barriers/$name";
    }
}
